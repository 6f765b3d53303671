"""From what `--model` says to a model. Late imports keep `import saliency_core` quick."""

from __future__ import annotations

import threading
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.models.shipped import SHIPPED, folder_of

if TYPE_CHECKING:
    from saliency_core.models.base import Model

_loading = threading.Lock()


def resolve_model(model: str | PathLike[str]) -> str:
    """A reference that means the same model on every worker for the whole run."""
    if model in SHIPPED:
        # The first release's two names have always meant the shipped models.
        if model not in ("default", "hs") and Path(model, "model.json").exists():
            raise UsageError(
                f"{model} is both a shipped model and a model's folder here: write ./{model} for "
                "the folder, or rename it."
            )
        return str(model)
    from saliency_core.io import files, urls
    from saliency_core.models.storage import read_versioned

    url = urls.absolute(model)
    if files.is_dir(url):
        return url
    if not files.exists(url):
        raise UsageError(
            f"There is no model at {urls.display(url)}: "
            f"give {', '.join(sorted(SHIPPED))} or a model's folder."
        )
    sibling = read_versioned(url).get("model")
    if not isinstance(sibling, str):
        raise UsageError(f"{urls.display(url)} is not a model: give the model's folder.")
    return sibling if sibling == "default" else urls.join(urls.parent(url), sibling)


def load_model(model: str | PathLike[str] = "default", device: str = "auto") -> Model:
    """Load a shipped model by its name, or a trained model from a path or fsspec URL."""
    if model == "hs":
        from saliency_core.models.hs import HierarchicalSaliency

        return HierarchicalSaliency()
    from saliency_core.features.device import resolve_device
    from saliency_core.models.storage import read_model

    reference = resolve_model(model)
    folder = folder_of(reference) if reference in SHIPPED else reference
    # Only `auto` can wait: resolving it may import PyTorch, which a driver may never need.
    return read_model(folder, device if device == "auto" else resolve_device(device))


def stored_id(reference: str) -> str | None:
    """The id of the model that lies at a reference now. A shipped one cannot change."""
    if reference in SHIPPED:
        return None
    from saliency_core.io import urls
    from saliency_core.io.documents import read_document

    return (read_document(urls.join(reference, "model.json")) or {}).get("id")


def cached_model(reference: str, model_id: str | None, device: str) -> Model:
    """Load a model once for each process. The id tells it from an earlier one at its place."""
    with _loading:
        return _loaded(reference, model_id, device)


@lru_cache(maxsize=4)
def _loaded(reference: str, model_id: str | None, device: str) -> Model:
    from saliency_core.io.urls import display

    model = load_model(reference, device)
    if model_id not in (None, model.id):
        raise SaliencyError(f"The model at {display(reference)} changed during the run.")
    return model
