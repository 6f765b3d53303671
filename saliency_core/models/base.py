"""What every method offers to the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from PIL import Image

from saliency_core.inputs.photos import as_pixels
from saliency_core.inputs.ucm2_files import read_ucm2_file, ucm2_url


@dataclass(frozen=True)
class Prepared:
    """A photo after the first CPU step. Its size is bounded whatever the photo's."""

    for_finish: Any
    for_device: Any = None


@dataclass(frozen=True)
class Prediction:
    map: np.ndarray
    """Float32 in 0-1, the size of the photo."""
    confidence: float | None = None
    """The expected IoU of the map, or None for a method that cannot tell."""


class Model(ABC):
    """A method in three steps, so that the middle one can run on another machine."""

    id: str
    """Names these exact settings and weights, wherever the model's folder lies."""
    uses_backbone: bool = False
    reads_ucm2: bool = False
    device: str = "cpu"

    @abstractmethod
    def prepare(self, pixels: np.ndarray, ucm2: bytes | None = None) -> Prepared:
        """Cut an RGB uint8 photo into regions, on the CPU."""

    def deep(self, inputs: Sequence[Any]) -> list[Any]:
        """Turn each photo's `for_device` into pooled deep features, on `self.device`."""
        return [None] * len(inputs)

    @abstractmethod
    def finish(self, pixels: np.ndarray, for_finish: Any, deep: Any) -> Prediction:
        """Score the regions and bring the map to the photo's size, on the CPU."""

    def assess(self, photo: np.ndarray | Image.Image | str | PathLike[str]) -> Prediction:
        """The map of one photo, with its confidence."""
        pixels = as_pixels(photo)
        ucm2 = None
        if self.reads_ucm2 and isinstance(photo, str | PathLike):
            ucm2 = read_ucm2_file(ucm2_url(photo))
        prepared = self.prepare(pixels, ucm2)
        (deep,) = self.deep([prepared.for_device])
        return self.finish(pixels, prepared.for_finish, deep)

    def predict(self, photo: np.ndarray | Image.Image | str | PathLike[str]) -> np.ndarray:
        """The float32 map of one photo, in 0-1."""
        return self.assess(photo).map
