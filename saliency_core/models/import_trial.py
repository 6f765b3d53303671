"""Runs a network once, to find its map and to measure its cost.

python -m saliency_core.models.import_trial SETTINGS < FILE.onnx
"""

import json
import resource
import sys
import time
from typing import Any

import numpy as np
from PIL import Image

from saliency_core.errors import UsageError
from saliency_core.features.sessions import open_session
from saliency_core.io.urls import describe
from saliency_core.models.imported import Network, Preprocessing
from saliency_core.models.network import as_maps, is_in_range, trial_photo

_WORKER_MEGABYTES = 250
"""What Dask and the pipeline add to this process."""


def trial(graph: bytes, asked: dict[str, Any]) -> dict[str, Any]:
    network = _network(graph)
    size = _size(network, asked["size"], asked["side"])
    settings = Preprocessing(
        mean=asked["mean"], std=asked["std"], size=size, by_peak=asked["by_peak"]
    )
    photo, started = np.asarray(Image.fromarray(trial_photo()).resize(size)), time.process_time()
    try:
        outputs = network.run([photo], settings, None)
    except Exception as error:  # ONNX Runtime's errors share no base
        raise UsageError(
            f"it fails on a photo of {size[0]}×{size[1]}: {describe(error)}."
        ) from None
    seconds = time.process_time() - started
    name, found = _map_among(network, outputs, asked["ends_in_logits"])
    if np.isnan(found).any():
        raise UsageError(f"its output {name} holds NaN.")
    logits = _are_logits(found, asked["logits"], asked["ends_in_logits"])
    unit = 1 << 20 if sys.platform == "darwin" else 1 << 10
    return {
        "preprocessing": settings.model_dump() | {"output": name, "logits": logits},
        "seconds": max(0.01, round(seconds, 2)),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // unit + _WORKER_MEGABYTES,
    }


def _network(graph: bytes) -> Network:
    try:
        session = open_session(graph, threads=1)
    except Exception as error:
        raise UsageError(f"ONNX Runtime cannot load it: {describe(error)}.") from None
    inputs = session.get_inputs()
    takes = ", ".join(f"{each.name} ({each.type}, shape {each.shape})" for each in inputs)
    shape = inputs[0].shape if len(inputs) == 1 else []
    is_rgb = len(shape) == 4 and (3 in (shape[1], shape[3]) or not isinstance(shape[1], int))
    if not is_rgb or inputs[0].type not in ("tensor(float)", "tensor(float16)"):
        raise UsageError(f"it must take one batch of RGB photos, as floats, but it takes {takes}.")
    return Network(session)


def _size(network: Network, asked: int | None, usual: int | None) -> tuple[int, int]:
    width, height = (side or asked or usual for side in (network.width, network.height))
    if not (width and height):
        raise UsageError("it takes any size. Give the one that it was trained at with --size.")
    if asked and asked not in (width, height):
        raise UsageError(f"it takes only {width}×{height}, so leave out --size.")
    return width, height


def _map_among(network: Network, outputs: list[Any], last: bool) -> tuple[str, np.ndarray]:
    """The first, or the last, of the largest maps. The others are a network's side outputs."""
    named = dict(zip((x.name for x in network.session.get_outputs()), outputs, strict=True))
    arrays = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
    maps = [
        (name, found[0].astype(np.float32))
        for name, output in arrays.items()
        if (found := as_maps(output, network.batch_size or 1)) is not None
    ]
    if not maps:
        shapes = ", ".join(f"{name} has the shape {list(x.shape)}" for name, x in arrays.items())
        raise UsageError(f"no output is one map for each photo: {shapes}.")
    return max(reversed(maps) if last else maps, key=lambda each: each[1].size)


def _are_logits(found: np.ndarray, said: bool, usual: bool) -> bool:
    if is_in_range(found) and said:
        raise UsageError("its output lies in 0-1 already, so leave out --logits.")
    if not (is_in_range(found) or said or usual):
        raise UsageError(
            f"its output runs from {found.min():.3g} to {found.max():.3g}, and a map lies in 0-1. "
            "If these are logits, give --logits."
        )
    return not is_in_range(found)


if __name__ == "__main__":
    try:
        print(json.dumps(trial(sys.stdin.buffer.read(), json.loads(sys.argv[1]))))
    except UsageError as error:
        sys.exit(str(error))
