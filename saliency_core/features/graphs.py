"""The networks as the CPU runs them: exported once, kept in a cache, and run by ONNX Runtime."""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from saliency_core.caches import graph_folder
from saliency_core.errors import SaliencyError, UsageError
from saliency_core.features.precision import float32_is_asked_for
from saliency_core.features.sessions import open_session, runtime
from saliency_core.features.weights import WEIGHTS_VARIABLE, pinned
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.io.failures import failing
from saliency_core.recipes.recipe import BackboneSettings

Order = dict[str, Any]
"""All that decides a graph, as JSON."""

NO_GRAPH = b"none"
"""Stands for a backbone that cannot be exported faithfully. PyTorch runs it."""

_VERSION = 4
"""Changes whenever the same order would give another graph."""
_FETCHED = "graphs"
_whole: set[Path] = set()
"""The files that were whole when last read, since a start asks often what is missing."""


class Session:
    """Runs a batch photo by photo. That is no slower, and no photo is affected by another."""

    def __init__(
        self, graph: bytes, weights: Mapping[str, np.ndarray] | None = None, threads: int = 0
    ) -> None:
        # The session does not keep its weights alive.
        as_value = runtime().OrtValue.ortvalue_from_numpy
        self._weights = {name: as_value(array) for name, array in (weights or {}).items()}
        self._session = open_session(graph, threads, weights=self._weights)
        self._inputs = [each.name for each in self._session.get_inputs()]

    def __call__(self, *batches: np.ndarray) -> list[np.ndarray]:
        photos = (
            {name: x[None] for name, x in zip(self._inputs, photo, strict=True)}
            for photo in zip(*batches, strict=True)
        )
        outputs = zip(*(self._session.run(None, photo) for photo in photos), strict=True)
        return [each[0] if len(each) == 1 else np.concatenate(each) for each in outputs]


def backbone_orders(*backbones: BackboneSettings) -> list[Order]:
    """The paper's crops need none: they run under PyTorch."""
    return [
        {"backbone": pinned(each).model_dump(), "int8": not float32_is_asked_for()}
        for each in backbones
        if each.pooling == "tokens"
    ]


def head_order(arrays: Mapping[str, np.ndarray], grid: int) -> Order:
    return {"shapes": {name: list(x.shape) for name, x in arrays.items()}, "grid": grid}


def backbone_session(settings: BackboneSettings) -> Session:
    return Session(graph_of(*backbone_orders(settings)))


def head_session(arrays: Mapping[str, np.ndarray], grid: int) -> Session:
    weights = {name: x.astype(np.float32, order="C") for name, x in arrays.items()}
    # Its convolutions round differently with each number of threads.
    return Session(graph_of(head_order(arrays, grid)), weights, threads=1)


def graph_of(order: Order) -> bytes:
    if graph := _cached(order):
        return graph
    provide([order])
    return _cached(order)


def missing(orders: Iterable[Order]) -> list[Order]:
    named = {_name(order): order for order in orders}
    return [order for name, order in named.items() if not (_was_whole(name) or _cached(order))]


def provide(orders: Sequence[Order]) -> None:
    """Of all the processes that share a cache, one exports the graphs, and the others wait."""
    if not missing(orders):
        return
    folder = graph_folder()
    with failing("write", folder), (folder / "lock").open("a") as lock:
        with suppress(OSError):  # without locks, each exports the same graphs for itself
            fcntl.flock(lock, fcntl.LOCK_EX)
        orders = missing(orders)
        for order, graph in zip(orders, _exported(orders) if orders else (), strict=True):
            files.write_bytes(folder / _name(order), _sealed(graph))


def fetch_graphs(orders: Sequence[Order], folder: urls.Location) -> None:
    """Copy graphs to where a machine with `SALIENCY_WEIGHTS=folder` will look."""
    provide(orders)
    for order in orders:
        target = urls.join(urls.absolute(folder), _FETCHED, _name(order))
        files.write_bytes(target, _sealed(graph_of(order)))


def _name(order: Order) -> str:
    if "backbone" in order:  # the file is only where the weights lay
        order = order | {"backbone": order["backbone"] | {"file": None}}
    return f"{digest_of(json.dumps([_VERSION, order], sort_keys=True).encode())}.graph"


def _places(name: str) -> Iterator[Path]:
    if fetched := os.environ.get(WEIGHTS_VARIABLE):
        yield Path(fetched, _FETCHED, name)
    yield graph_folder() / name


def _sealed(graph: bytes) -> bytes:
    return zlib.crc32(graph).to_bytes(4) + graph


def _was_whole(name: str) -> bool:
    return any(path in _whole and path.exists() for path in _places(name))


def _cached(order: Order) -> bytes:
    """Nothing if it is missing or damaged. A damaged graph would run, and give wrong maps."""
    for path in _places(_name(order)):
        _whole.discard(path)
        with suppress(OSError), path.open("rb") as file:
            checksum, graph = file.read(4), file.read()
            if graph and zlib.crc32(graph).to_bytes(4) == checksum:
                _whole.add(path)
                return graph
    return b""


def _exported(orders: Sequence[Order]) -> list[bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, _name(order)) for order in orders]
        given = chain.from_iterable(zip(map(str, paths), map(json.dumps, orders), strict=True))
        done = subprocess.run(
            [sys.executable, "-P", "-m", "saliency_core.features.export", *given],
            capture_output=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode == 0:
            return [path.read_bytes() for path in paths]
    cause = done.stderr.strip().rpartition("\n")[2][:400] or "its process was ended."
    if done.returncode == 2:
        raise UsageError(cause)
    raise SaliencyError(f"Cannot convert the network for the CPU: {cause}")
