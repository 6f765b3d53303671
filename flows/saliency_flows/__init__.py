"""Prefect flows that run saliency over a Dask cluster."""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from saliency_core.errors import UsageError

# Prefect reports usage to its makers unless this is set before its import.
os.environ.setdefault("DO_NOT_TRACK", "1")

__all__ = [
    "Cluster",
    "evaluate",
    "experiment",
    "export_labels",
    "extract",
    "predict",
    "reproduce",
    "test",
    "train",
]


def require_supported_system() -> None:
    """Locks, process groups and signals are POSIX's."""
    if sys.platform not in ("linux", "darwin"):
        raise UsageError("saliency-flows runs on Linux and macOS; on Windows, use WSL 2.")


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Every command and every worker imports this package, and few of them need Prefect.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require_supported_system()
        module = "cluster.handle" if name == "Cluster" else name
        return getattr(import_module(f"{__name__}.{module}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `predict` must not hide the flow of that name.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
