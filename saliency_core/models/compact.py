"""A prediction in a few kilobytes. Every map is made from this form, so none needs the model."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numba import njit

from saliency_core.inputs.strips import LazyRows, Rows
from saliency_core.regions.scaling import guided_rows, resize

_STEPS_IF_SHARPENED = 31
"""Sharpening hides steps as coarse as these."""


@dataclass(frozen=True)
class CompactMap:
    levels: np.ndarray
    """Probabilities at the working size, as uint8 from 0 to `steps`."""
    steps: int
    guided: bool
    """Whether its edges move to the photo's as it is enlarged."""
    sharpness: float
    """What logits are multiplied by, last of all."""
    is_opacity: bool = False
    """Whether it is the alpha of its cut-outs as it is."""

    @classmethod
    def of(cls, probability: np.ndarray, guided: bool, sharpness: float = 1) -> Self:
        """Round a map to its levels. A busy map takes more bytes, and never fewer levels."""
        steps = _STEPS_IF_SHARPENED if sharpness >= 2 else 255
        return cls(np.rint(probability * steps).astype(np.uint8), steps, guided, sharpness)

    @cached_property
    def compressed(self) -> bytes:
        """The levels alone, row by row."""
        from imagecodecs import zstd_encode

        return bytes(zstd_encode(self.levels.tobytes(), 9))

    def enlarged(self, pixels: np.ndarray, working_pixels: np.ndarray | None = None) -> Rows:
        """The photo's map, computed as it is read: whole, it would take more than the photo.

        `working_pixels` saves shrinking the photo again.
        """
        small = self.levels / np.float32(self.steps)
        probability: Rows
        if not self.guided:
            probability = resize(small, *pixels.shape[:2])
        elif working_pixels is None:
            probability = guided_rows(small, resize(pixels, *small.shape), pixels)
        else:
            probability = guided_rows(small, working_pixels, pixels)
        if self.sharpness == 1:
            return probability
        # Last, so that edges are steep at the photo's size and the filter's faint halo goes.
        curve = _curve(self.sharpness)
        return LazyRows(probability.shape, lambda rows: _apply(curve, probability[rows].copy()))


@lru_cache(maxsize=4)
def _curve(sharpness: float) -> np.ndarray:
    """A table of the curve that multiplies a probability's logit by `sharpness`."""
    probability = np.linspace(0, 1, 4097)
    raised = probability**sharpness
    return (raised / (raised + (1 - probability) ** sharpness)).astype(np.float32)


@njit(cache=True, nogil=True)
def _apply(curve: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """In place."""
    for y in range(probability.shape[0]):
        for x in range(probability.shape[1]):
            probability[y, x] = curve[int(probability[y, x] * (len(curve) - 1) + 0.5)]
    return probability
