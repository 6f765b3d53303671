"""From an ONNX file to a model's folder."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.io.settings import validate
from saliency_core.models import import_trial
from saliency_core.models.imported import KIND, Colour, Manifest, model_id
from saliency_core.models.storage import FORMAT_VERSION, read_versioned

_LARGEST_FILE = (2 << 30) - (1 << 20)
_LARGEST_SIDE = 4096
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Family(NamedTuple):
    """How a family's own code prepares a photo, and which of its outputs is the map."""

    mean: Colour
    std: Colour
    side: int | None = None
    by_peak: bool = False
    ends_in_logits: bool = False
    """Whether the map is the last output, and may lack its sigmoid."""


FAMILIES = {
    "u2net": Family(*_IMAGENET, 320, by_peak=True),
    "isnet": Family((0.5, 0.5, 0.5), (1, 1, 1), 1024),
    "birefnet": Family(*_IMAGENET, 1024, ends_in_logits=True),
    "rmbg": Family((0.5, 0.5, 0.5), (1, 1, 1), 1024),
}


def import_model(
    file: urls.Location,
    out: urls.Location,
    *,
    like: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    logits: bool = False,
    size: int | None = None,
) -> Manifest:
    """Try an ONNX file on one photo, and write it as a model. Raises UsageError with the cause."""
    family, out = _family(like, mean, std), urls.absolute(out)
    if size is not None and not 1 < size <= _LARGEST_SIDE:
        raise UsageError(f"--size must lie between 2 and {_LARGEST_SIDE}.")
    earlier = _earlier_import(out)
    graph = _whole_graph(urls.absolute(file))
    found = _tried(graph, family._asdict() | {"size": size, "logits": logits}, file)
    digest = hashlib.sha256(graph).hexdigest()
    stored = {"format_version": FORMAT_VERSION, "kind": KIND, "weights_sha256": digest, "id": ""}
    manifest = Manifest.model_validate(stored | found)
    manifest = manifest.model_copy(update={"id": model_id(digest, manifest.preprocessing)})
    files.write_bytes(urls.join(out, manifest.file_name), graph)
    files.write_bytes(urls.join(out, "model.json"), manifest.model_dump_json(indent=2).encode())
    if earlier and earlier.file_name != manifest.file_name:
        files.remove(urls.join(out, earlier.file_name))
    return manifest


def _family(like: str | None, mean: Sequence[float] | None, std: Sequence[float] | None) -> Family:
    if like is not None and mean is None and std is None:
        if like not in FAMILIES:
            raise UsageError(f"--like is one of {', '.join(FAMILIES)}, not {like}.")
        return FAMILIES[like]
    if like is not None or mean is None or std is None:
        raise UsageError(
            "Say how the network wants its photos, either with --like or with both --mean and "
            "--std. An ONNX file does not tell, and a wrong guess would give plausible wrong maps."
        )
    for name, values, low, high in (("mean", mean, 0.0, 1), ("std", std, 1e-6, 2)):
        if len(values) != 3 or not all(low <= value <= high for value in values):
            raise UsageError(
                f"--{name} takes three numbers, for pixels that run from 0 to 1, such as "
                "0.5,0.5,0.5. Divide by 255 those that are meant for pixels up to 255."
            )
    return Family((mean[0], mean[1], mean[2]), (std[0], std[1], std[2]))


def _earlier_import(out: str) -> Manifest | None:
    """Refuse a place where saving would replace anything else."""
    if files.exists(out) and not files.is_dir(out):
        raise UsageError(f"{urls.display(out)} is a file, and a model is a folder.")
    if not files.exists(url := urls.join(out, "model.json")):
        return None
    if (found := read_versioned(url)).get("kind") != KIND:
        raise UsageError(f"{urls.display(out)} holds a trained model. Choose another --out.")
    return validate(found, Manifest, urls.display(url))


def _whole_graph(url: str) -> bytes:
    """The network as one file, with any weights that lay beside it."""
    import onnx
    from onnx.external_data_helper import load_external_data_for_model, uses_external_data

    if not (found := files.stat(url)) or found.is_dir:
        raise UsageError(f"There is no file at {urls.display(url)}.")
    too_large = UsageError(f"{urls.display(url)} is too large: with its weights it can have 2 GiB.")
    if found.size > _LARGEST_FILE:
        raise too_large
    data = files.read_bytes(url)
    try:
        model = onnx.load_from_string(data)
        if not model.graph.node:
            raise ValueError("it holds no network")
    except Exception:  # protobuf has kinds of its own
        raise UsageError(f"{urls.display(url)} is no ONNX file, or is cut short.") from None
    if not any(map(uses_external_data, model.graph.initializer)):
        return data
    if not urls.is_local(url):
        raise UsageError(f"{urls.display(url)} has external weights. Download it with them first.")
    try:
        load_external_data_for_model(model, urls.parent(url))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise UsageError(
            f"Cannot read the weights that lie beside {urls.display(url)}: {urls.describe(error)}."
        ) from None
    if sum(len(each.raw_data) for each in model.graph.initializer) + len(data) > _LARGEST_FILE:
        raise too_large
    return model.SerializeToString()


def _tried(graph: bytes, asked: dict[str, Any], file: urls.Location) -> dict[str, Any]:
    """In a process of its own, whose memory is then the network's, and whose crash harms none."""
    command = [sys.executable, "-P", "-m", import_trial.__name__, json.dumps(asked)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(command, input=graph, capture_output=True, env=env)
    if done.returncode == 0:
        return json.loads(done.stdout)
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:500]
    cause = cause or "it ended its process, perhaps for lack of memory."
    raise UsageError(f"Cannot import {urls.display(file)}: {cause}")
