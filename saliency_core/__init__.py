"""Salient-object detection on arrays, with no orchestration."""

from saliency_core.models.loading import load_model

__all__ = ["load_model"]
