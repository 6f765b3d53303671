"""Salient-object detection on arrays, with no orchestration."""

from saliency_core.models.loading import load_model
from saliency_core.numba_cache import provide_cache

__all__ = ["load_model"]

provide_cache()
