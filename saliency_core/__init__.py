"""Salient-object detection on arrays, with no orchestration."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from saliency_core.caches import provide_kernel_cache
from saliency_core.models.loading import load_model

if TYPE_CHECKING:
    from saliency_core.in_memory import Detection, add_columns, detect

__all__ = ["Detection", "add_columns", "detect", "load_model"]

provide_kernel_cache()


def __getattr__(name: str) -> Any:
    """Late, since every command imports this package, and few of them need OpenCV."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("saliency_core.in_memory"), name)
