"""What every method offers to the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike, fspath
from typing import Generic, TypeVar

import numpy as np

from saliency_core.inputs.content import read_companion
from saliency_core.inputs.entries import Companion
from saliency_core.inputs.photos import AnyPhoto, as_pixels
from saliency_core.inputs.strips import Rows, whole
from saliency_core.models.compact import CompactMap
from saliency_core.models.shipped import Cost, cost_of

Kept = TypeVar("Kept")
"""What `prepare` keeps on the CPU for `finish`."""
Request = TypeVar("Request")
"""What `prepare` sends to the device."""
Deep = TypeVar("Deep")
"""What the device sends back."""


@dataclass(frozen=True)
class Prepared(Generic[Kept, Request]):
    """A photo after the first CPU step. Its size is bounded whatever the photo's."""

    for_finish: Kept
    for_device: Request


@dataclass(frozen=True)
class Prediction:
    rows: Rows
    """The map, which may be computed only as its rows are read."""
    confidence: float | None = None
    """The expected IoU of the map, or None for a method that cannot tell."""
    compact: CompactMap | None = None
    """What `rows` is made from."""
    seconds: float | None = None
    """What the model's three steps took, if they were timed."""

    @cached_property
    def map(self) -> np.ndarray:
        """Float32 in 0-1, the size of the photo."""
        return whole(self.rows)


class Model(ABC, Generic[Kept, Request, Deep]):
    """A method in three steps, so that the middle one can run on another machine."""

    id: str
    """Names these exact settings and weights, wherever the model's folder lies."""
    uses_backbone: bool = False
    cost: Cost = cost_of(None)
    companion: Companion | None = None
    """Locates a further file for each photo, if the method needs one."""
    device: str = "cpu"
    has_confidence: bool = False

    @abstractmethod
    def prepare(
        self, pixels: np.ndarray, companion: bytes | None = None
    ) -> Prepared[Kept, Request]:
        """Cut an RGB uint8 photo into regions, on the CPU."""

    @abstractmethod
    def deep(self, inputs: Sequence[Request]) -> list[Deep]:
        """Turn each photo's `for_device` into pooled deep features, on `self.device`."""

    @abstractmethod
    def finish(self, pixels: np.ndarray, for_finish: Kept, deep: Deep) -> Prediction:
        """Score the regions and bring the map to the photo's size, on the CPU."""

    def check(self) -> None:
        """Raise UsageError now for what would fail with every photo."""
        return

    def gpu_problem(self) -> str:
        """Why it cannot use a GPU that works, or nothing."""
        return ""

    def look_at(self, pixels: np.ndarray, source: AnyPhoto) -> Prediction:
        """All three steps, for the pixels of `source`."""
        companion = None
        if self.companion and isinstance(source, str | PathLike):
            companion = read_companion(self.companion(fspath(source)))
        prepared = self.prepare(pixels, companion)
        (deep,) = self.deep([prepared.for_device])
        return self.finish(pixels, prepared.for_finish, deep)

    def assess(self, photo: AnyPhoto) -> Prediction:
        """The map of one photo, with its confidence."""
        found = self.look_at(as_pixels(photo), photo)
        # Whole, since the caller may change its pixels afterwards.
        return Prediction(found.map, found.confidence, found.compact)

    def predict(self, photo: AnyPhoto) -> np.ndarray:
        """The float32 map of one photo, in 0-1."""
        return self.assess(photo).map
