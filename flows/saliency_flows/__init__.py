"""Prefect flows that run saliency over a Dask cluster."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Prefect reports usage to its makers unless this is set before its import.
os.environ.setdefault("DO_NOT_TRACK", "1")

if TYPE_CHECKING:
    from saliency_flows.flows import evaluate, experiment, extract, predict, train
    from saliency_flows.runtime.cluster import Cluster

__all__ = ["Cluster", "evaluate", "experiment", "extract", "predict", "train"]


def __getattr__(name: str) -> Any:
    # Every command and every worker imports this package, and few of them need Prefect.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "runtime.cluster" if name == "Cluster" else "flows"
    return getattr(import_module(f"{__name__}.{module}"), name)
