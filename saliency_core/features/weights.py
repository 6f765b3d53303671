"""Where a backbone's weights come from: Hugging Face, a fetched folder, or the user's file.

Damaged weights still load, and give empty maps, so every file is checked by its hash.
"""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.recipes.recipe import BackboneSettings

WEIGHTS_VARIABLE = "SALIENCY_WEIGHTS"
_ALEXNET_HASH = "7be5be79"
_ALEXNET = f"https://download.pytorch.org/models/alexnet-owt-{_ALEXNET_HASH}.pth"
_TESTED_REVISIONS = {
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_SHA256_OF_REVISION = {
    "4610ca143709d58a633b6397a74412c2c3842454": (
        "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081"
    ),
    "4685c99dabffe5affac90bd99dbffd25801ae58d": (
        "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b"
    ),
    "491b427b45c94c7fb0e78b5474cc919aff584bbf": (
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    ),
}
_DOWNLOAD_AGAIN = "delete it, and it will be downloaded again"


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
    checksum = f"{_sha256(source)}  {urls.basename(target)}\n"
    files.write_bytes(urls.join(urls.parent(target), _checksum_name(revision)), checksum.encode())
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
    path, revision = found[0], found[0].stem
    expected = _SHA256_OF_REVISION.get(revision, "") if _is_on_hugging_face(backbone) else revision
    checksum = path.with_name(_checksum_name(revision))
    if not expected and checksum.exists():
        expected = files.read_bytes(checksum).decode(errors="replace")[:64]
    _check(path, expected, "copy it again with `saliency fetch`")
    return path, revision


def _original(backbone: BackboneSettings) -> tuple[Path, str]:
    """The weights and their revision: a commit on Hugging Face, or else a hash of the file."""
    if _is_on_hugging_face(backbone):
        path = _from_hugging_face(backbone)
        # The cache links to a file that is named by its hash, unless a copy has lost the links.
        blob = path.readlink().name if path.is_symlink() else ""
        named = blob if re.fullmatch("[0-9a-f]{64}", blob) else ""
        _check(path.resolve(), _SHA256_OF_REVISION.get(path.parent.name, named), _DOWNLOAD_AGAIN)
        return path, path.parent.name
    path = Path(backbone.file) if backbone.file else _alexnet()
    if not path.is_file():
        raise UsageError(f"There is no file of backbone weights at {path}.")
    revision = _sha256(path)[:40]
    if backbone.revision not in (None, revision):
        raise UsageError(
            f"{path} does not hold the weights of revision {backbone.revision}: "
            "put the original file back, or train again with this one."
        )
    return path, revision


def _is_on_hugging_face(backbone: BackboneSettings) -> bool:
    return backbone.file is None and backbone.name != "alexnet"


def _checksum_name(revision: str) -> str:
    return f"sha256-{revision}.txt"


def _check(path: Path, expected: str, remedy: str) -> None:
    """`expected` is the file's SHA-256, the start of it, or nothing where it is not known."""
    if expected and not _sha256(path).startswith(expected):
        raise UsageError(f"The file of backbone weights {path} is damaged: {remedy}.")


def _sha256(path: Path) -> str:
    """A process reads a file again only if it has been touched."""
    try:
        found = path.stat()
        return _read_sha256(path, found.st_size, found.st_ctime_ns)
    except OSError as error:
        raise UsageError(f"Cannot read the backbone weights {path}: {error.strerror}.") from error


@lru_cache(maxsize=16)
def _read_sha256(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
            hub.download_url_to_file(_ALEXNET, str(path), hash_prefix=_ALEXNET_HASH, progress=False)
    except (OSError, RuntimeError) as error:
        raise UsageError(
            f"Cannot download AlexNet's weights ({error}): give backbone.file, or use a timm CNN "
            "such as resnet18.a1_in1k."
        ) from error
    _check(path, _ALEXNET_HASH, _DOWNLOAD_AGAIN)
    return path
