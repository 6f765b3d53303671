"""Prefect flows that run saliency over a Dask cluster."""

import os
from importlib import import_module
from typing import Any

# Prefect reports usage to its makers unless this is set before its import.
os.environ.setdefault("DO_NOT_TRACK", "1")

__all__ = ["Cluster", "evaluate", "experiment", "extract", "predict", "reproduce", "train"]


def __getattr__(name: str) -> Any:
    # Every command and every worker imports this package, and few of them need Prefect.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "runtime.cluster" if name == "Cluster" else "flows"
    return getattr(import_module(f"{__name__}.{module}"), name)
