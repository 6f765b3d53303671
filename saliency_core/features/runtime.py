"""What runs the networks: ONNX Runtime on the CPU, and PyTorch on a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from saliency_core.features.graphs import backbone_session, head_session
from saliency_core.features.messages import WeightedSums
from saliency_core.recipes.recipe import BackboneSettings

Array = Any
"""On the device: NumPy's, or PyTorch's."""
Backbone = Callable[..., list[Array]]
Head = Callable[[Array, Array], Array]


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
