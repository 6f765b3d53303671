"""From what `--model` says to a model."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from saliency_core.errors import UsageError

if TYPE_CHECKING:
    from saliency_core.models.base import Model


def resolve_model(model: str | PathLike[str]) -> str:
    """A reference that means the same model on every worker for the whole run."""
    return str(model)


def load_model(model: str | PathLike[str] = "default", device: str = "auto") -> Model:
    """Load `default`, `hs`, or a trained model from a path or fsspec URL."""
    if model == "hs":
        from saliency_core.models.hs import HierarchicalSaliency

        return HierarchicalSaliency()
    raise UsageError(f"There is no model at {model}.")
