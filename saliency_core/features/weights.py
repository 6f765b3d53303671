"""Where a backbone's weights come from: Hugging Face, a fetched folder, or the user's file."""

import hashlib
import os
from pathlib import Path

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.recipes.recipe import BackboneSettings

WEIGHTS_VARIABLE = "SALIENCY_WEIGHTS"
_ALEXNET = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
_TESTED_REVISIONS = {
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


def pinned(backbone: BackboneSettings) -> BackboneSettings:
    """The same settings with a revision, so that a model never meets other weights."""
    if backbone.revision is not None:
        return backbone
    tested = None if backbone.file else _TESTED_REVISIONS.get(backbone.name)
    return backbone.model_copy(update={"revision": tested or _locate(backbone)[1]})


def locate_weights(backbone: BackboneSettings) -> Path:
    """A local file with the weights, downloaded if need be."""
    return _locate(pinned(backbone))[0]


def fetch_weights(backbone: BackboneSettings, folder: urls.Location) -> str:
    """Copy the weights to where a machine with `SALIENCY_WEIGHTS=folder` will look."""
    source, revision = _original(backbone)
    target = urls.join(urls.absolute(folder), backbone.name, revision + source.suffix)
    files.write_bytes(target, source.read_bytes())
    return target


def _locate(backbone: BackboneSettings) -> tuple[Path, str]:
    folder = os.environ.get(WEIGHTS_VARIABLE)
    if not folder or (backbone.file and Path(backbone.file).is_file()):
        return _original(backbone)
    found = list(Path(folder, backbone.name).glob(f"{backbone.revision or '[0-9a-f]' * 40}.*"))
    if len(found) != 1:
        raise UsageError(
            f"{WEIGHTS_VARIABLE} names {folder}, which holds {len(found) or 'no'} matching sets of "
            f"weights for {backbone.name}: fill it with `saliency fetch`."
        )
    return found[0], found[0].stem


def _original(backbone: BackboneSettings) -> tuple[Path, str]:
    """The weights and their revision: a commit on Hugging Face, or else a hash of the file."""
    if backbone.file is None and backbone.name != "alexnet":
        path = _from_hugging_face(backbone)
        return path, path.parent.name
    path = Path(backbone.file) if backbone.file else _alexnet()
    if not path.is_file():
        raise UsageError(f"There is no file of backbone weights at {path}.")
    revision = hashlib.sha256(path.read_bytes()).hexdigest()[:40]
    if backbone.revision not in (None, revision):
        raise UsageError(f"{path} does not hold the weights of revision {backbone.revision}.")
    return path, revision


def _from_hugging_face(backbone: BackboneSettings) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    repository = f"timm/{backbone.name}"
    try:
        return Path(hf_hub_download(repository, "model.safetensors", revision=backbone.revision))
    except Exception as error:  # The client's errors share no narrower base.
        raise UsageError(
            f"Cannot get {repository} from Hugging Face ({type(error).__name__}): check the name, "
            f"or run `saliency fetch` where there is internet and set {WEIGHTS_VARIABLE}."
        ) from error


def _alexnet() -> Path:
    from torch import hub

    path = Path(hub.get_dir(), "checkpoints", _ALEXNET.rpartition("/")[2])
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            hub.download_url_to_file(_ALEXNET, str(path), hash_prefix="7be5be79", progress=False)
    except (OSError, RuntimeError) as error:
        raise UsageError(
            f"Cannot download AlexNet's weights ({error}): give backbone.file, or use a timm CNN "
            "such as resnet18.a1_in1k."
        ) from error
    return path
