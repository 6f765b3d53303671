"""From what `--model` says to a model. Late imports keep `import saliency_core` quick."""

from __future__ import annotations

import re
import sys
import threading
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.models.shipped import SHIPPED, folder_of

if TYPE_CHECKING:
    from saliency_core.models.base import Model

_FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_loading = threading.Lock()


def is_function(model: object) -> bool:
    """Whether it is `package.module:function`, whose use imports code.

    Only what a user gives may be used so, and never what a folder holds.
    """
    return isinstance(model, str) and bool(_FUNCTION.fullmatch(model))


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
    if is_function(model):
        # As under `python -m`. Workers on this machine take the path over.
        sys.path += {str(Path.cwd())} - {*sys.path}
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
    if url.lower().endswith(".onnx"):
        raise UsageError(
            f"Make a model of {urls.display(url)} first, with `saliency import-model`."
        )
    sibling = read_versioned(url).get("model")
    if not isinstance(sibling, str):
        raise UsageError(f"{urls.display(url)} is not a model: give the model's folder.")
    return sibling if sibling == "default" else urls.join(urls.parent(url), sibling)


def load_model(model: str | PathLike[str] = "default", device: str = "auto") -> Model:
    """Load a model by its shipped name, its folder's path or URL, or `package.module:function`."""
    if model == "hs":
        from saliency_core.models.hs import HierarchicalSaliency

        return HierarchicalSaliency()
    from saliency_core.features.device import resolve_device

    reference = resolve_model(model)
    # Only `auto` can wait: resolving it may import PyTorch, which a driver may never need.
    device = device if device == "auto" else resolve_device(device)
    if is_function(reference):
        from saliency_core.models.torch_module import ModuleModel

        return ModuleModel(reference, device)
    from saliency_core.models.storage import read_model

    if reference in SHIPPED:
        return read_model(folder_of(reference), device)
    from saliency_core.io.settings import validate
    from saliency_core.io.urls import display
    from saliency_core.models.imported import KIND, ImportedModel, Manifest

    if (manifest := _manifest(reference)).get("kind") == KIND:
        return ImportedModel(reference, validate(manifest, Manifest, display(reference)), device)
    return read_model(reference, device)


def stored_id(reference: str) -> str | None:
    """The id of the model that lies at a reference now. Only a folder's can change."""
    if reference in SHIPPED or is_function(reference):
        return None
    return _manifest(reference).get("id")


def _manifest(folder: str) -> dict[str, Any]:
    from saliency_core.io import files, urls
    from saliency_core.models.storage import read_versioned

    return read_versioned(url) if files.exists(url := urls.join(folder, "model.json")) else {}


def cached_model(reference: str, model_id: str | None, device: str) -> Model:
    """Load a model once for each process. The id tells it from an earlier one at its place."""
    with _loading:
        return _loaded(reference, model_id, device)


@lru_cache(maxsize=4)
def _loaded(reference: str, model_id: str | None, device: str) -> Model:
    from saliency_core.io.urls import display

    model = load_model(reference, device)
    if model_id not in (None, model.id):
        advice = " It must give the same weights in every process." * is_function(reference)
        raise SaliencyError(f"The model at {display(reference)} changed during the run.{advice}")
    return model
