"""What runs the networks: ONNX Runtime on the CPU, and PyTorch on a GPU."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from saliency_core.features.graphs import backbone_session, head_session
from saliency_core.features.messages import WeightedSums
from saliency_core.recipes.recipe import BackboneSettings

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
