"""What runs the networks: ONNX Runtime on the CPU, and PyTorch on a GPU."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from saliency_core.errors import DeviceLost
from saliency_core.features.graphs import backbone_session, head_session
from saliency_core.features.messages import WeightedSums
from saliency_core.recipes.recipe import BackboneSettings

T = TypeVar("T")
R = TypeVar("R")
Array = Any
"""On the device: NumPy's, or PyTorch's."""
Backbone = Callable[..., list[Array]]
Head = Callable[[Array, Array], Array]
_limiting_blas = threading.Lock()


class OutOfMemory(Exception):
    """A smaller batch may fit."""


class Runtime(ABC):
    xp: Any
    """The library of its arrays."""
    batch_size = 1

    @abstractmethod
    def backbone(self, settings: BackboneSettings) -> Backbone: ...

    @abstractmethod
    def head(self, arrays: Mapping[str, np.ndarray], grid: int) -> Head: ...

    @abstractmethod
    def weighted_sums(self, sums: WeightedSums, rows: Array) -> Array: ...

    def product(self, first: Array, second: Array) -> Array:
        return first @ second

    def send(self, array: np.ndarray) -> Array:
        return array

    def fetch(self, array: Array) -> np.ndarray:
        return array

    @contextmanager
    def running(self) -> Iterator[None]:
        with np.errstate(all="ignore"):  # `require_finite` names the photo
            yield


def in_batches(
    runtime: Runtime, size: int, step: Callable[[Sequence[T]], list[R]], items: Sequence[T]
) -> list[R]:
    """Run a step on batches of at most `size`, and on smaller ones once memory runs out."""
    # Memory that another program took may be free again by the next call.
    results: list[R] = []
    while batch := items[len(results) : len(results) + size]:
        try:
            with runtime.running():
                results += step(batch)
        except OutOfMemory as error:
            if len(batch) == 1:
                raise DeviceLost("The GPU has too little free memory for one photo.") from error
            size = len(batch) // 2
    return results


class OnnxRuntime(Runtime):
    xp = np

    def backbone(self, settings: BackboneSettings) -> Backbone:
        return backbone_session(settings)

    def head(self, arrays: Mapping[str, np.ndarray], grid: int) -> Head:
        session = head_session(arrays, grid)
        return lambda tokens, guides: session(tokens, guides)[0]

    def weighted_sums(self, sums: WeightedSums, rows: np.ndarray) -> np.ndarray:
        return sums.of(rows)

    def product(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """On one thread, as on a worker: OpenBLAS rounds differently with each number of them."""
        with _limiting_blas, _thread_pools().limit(limits=1, user_api="blas"):
            return first @ second


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
