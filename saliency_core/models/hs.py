"""Hierarchical Saliency (Yan, Xu, Shi and Jia, CVPR 2013): three layers, two cues, one tree."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from saliency_core.models.base import Model, Prediction, Prepared
from saliency_core.models.compact import CompactMap
from saliency_core.models.hs_equations import infer, local_contrast
from saliency_core.regions.graph import region_sums
from saliency_core.regions.layers import merge_by_scale
from saliency_core.regions.scaling import shrink
from saliency_core.regions.watershed import watershed

# The paper's own values.
THRESHOLDS = (3, 17, 33)
REFERENCE_AREA = 400 * 300
VARIANCE_PER_THRESHOLD = 0.2**2
CENTRE_FALLOFF = 9.0

# Differences below this come from floating point, and must not be stretched into an object.
_ROUNDING_NOISE = 1e-4
_FIRST_CHOICES = ("confidence", "consistency", "smoothing", "black_level", "working_area")


@dataclass(frozen=True)
class Choices:
    """What the paper leaves open. docs/hs.md says how each was chosen."""

    confidence: tuple[float, float, float] = (1.0, 4.0, 4.0)
    """β of Eq. 6, from the finest layer."""
    consistency: tuple[float, float] = (16.0, 64.0)
    """λ of Eq. 7, between each layer and the next."""
    smoothing: float = 1.6
    """The blur before the watershed, in pixels."""
    black_level: float = 0.25
    """Saliency below this share of the map's mean is shown as 0."""
    working_area: int = 160_000
    """Larger photos are shrunk to this many pixels."""

    def identity(self) -> str:
        """What the id hashes. A choice that is added later counts only away from its default."""
        counted = (
            f"{each.name}={getattr(self, each.name)!r}"
            for each in fields(self)
            if each.name in _FIRST_CHOICES or getattr(self, each.name) != each.default
        )
        return f"Choices({', '.join(counted)})"


@dataclass(frozen=True)
class Layer:
    """One level of the hierarchy."""

    leaves: np.ndarray
    region_of_leaf: np.ndarray
    cue: np.ndarray
    """Eq. 4 for each region."""

    @property
    def labels(self) -> np.ndarray:
        return self.region_of_leaf[self.leaves]

    @property
    def cue_map(self) -> np.ndarray:
        return self.cue.astype(np.float32)[self.region_of_leaf][self.leaves]


@dataclass(frozen=True)
class HsTrace:
    """Every step for one photo, at the working size."""

    pixels: np.ndarray
    leaves: np.ndarray
    layers: list[Layer]
    map: np.ndarray


class WorkingMap(NamedTuple):
    """The map and the photo, at the working size."""

    map: np.ndarray
    pixels: np.ndarray


class HierarchicalSaliency(Model[WorkingMap, None, None]):
    """Needs no training and no weights."""

    def __init__(self, choices: Choices | None = None) -> None:
        self.choices = choices or Choices()
        self.id = f"hs-{hashlib.sha256(self.choices.identity().encode()).hexdigest()[:12]}"

    def prepare(
        self, pixels: np.ndarray, companion: bytes | None = None
    ) -> Prepared[WorkingMap, None]:
        trace = self.trace(pixels)
        return Prepared(WorkingMap(trace.map, trace.pixels), None)

    def deep(self, inputs: Sequence[None]) -> list[None]:
        return [None] * len(inputs)

    def finish(self, pixels: np.ndarray, for_finish: WorkingMap, deep: None) -> Prediction:
        saliency, working_pixels = for_finish
        compact = CompactMap.of(saliency, guided=working_pixels.shape != pixels.shape)
        return Prediction(compact.enlarged(pixels, working_pixels), None, compact)

    def trace(self, pixels: np.ndarray) -> HsTrace:
        """Run the method on RGB uint8 pixels and keep every step."""
        pixels = shrink(pixels, self.choices.working_area)
        colour = cv2.cvtColor(pixels * np.float32(1 / 255), cv2.COLOR_RGB2Luv)
        leaves = watershed(colour, self.choices.smoothing)
        count = int(leaves.max()) + 1
        colour_sums = region_sums(leaves, count, colour)
        sums = np.hstack([colour_sums, region_sums(leaves, count, _places(*leaves.shape))])
        regions = merge_by_scale(leaves, colour_sums, scaled_thresholds(*leaves.shape))
        layers = [
            Layer(leaves, region_of_leaf, _cue(region_of_leaf, sums, threshold))
            for region_of_leaf, threshold in zip(regions, THRESHOLDS, strict=True)
        ]
        return HsTrace(pixels, leaves, layers, fuse(layers, self.choices))


def scaled_thresholds(height: int, width: int) -> list[float]:
    # In a thin strip the largest square must still fit three times across, or all would merge.
    factor = min(np.sqrt(height * width / REFERENCE_AREA), min(height, width) / 3 / THRESHOLDS[-1])
    return [factor * threshold for threshold in THRESHOLDS]


def fuse(layers: list[Layer], choices: Choices) -> np.ndarray:
    """The finest layer's saliency after inference over the tree, as a map that spans 0-1."""
    parents = []
    for lower, upper in pairwise(layers):
        parent = np.empty(len(lower.cue), np.intp)
        parent[lower.region_of_leaf] = upper.region_of_leaf
        parents.append(parent)
    cues = [layer.cue for layer in layers]
    saliency = infer(cues, parents, choices.confidence, choices.consistency)[0]
    finest = layers[0]
    raw = (saliency - saliency.min()).astype(np.float32)[finest.region_of_leaf][finest.leaves]
    if raw.max() <= _ROUNDING_NOISE:
        return np.zeros_like(raw)
    lit = np.maximum(raw - choices.black_level * raw.mean(), 0)
    return lit / lit.max()


def _places(height: int, width: int) -> np.ndarray:
    """For each pixel: y and x from the centre, the summand of Eq. 3, and 1."""
    y = ((np.arange(height, dtype=np.float32) + 0.5) / height - 0.5)[:, None]
    x = (np.arange(width, dtype=np.float32) + 0.5) / width - 0.5
    central = np.exp(-CENTRE_FALLOFF * y**2) * np.exp(-CENTRE_FALLOFF * x**2)
    return np.dstack(np.broadcast_arrays(y, x, central, np.float32(1)))


def _cue(region_of_leaf: np.ndarray, leaf_sums: np.ndarray, threshold: int) -> np.ndarray:
    """Eq. 4 for one layer, from each leaf's total colour and `_places`."""
    count = int(region_of_leaf.max()) + 1
    sums = region_sums(region_of_leaf[None], count, leaf_sums[None])
    means, areas = sums / sums[:, -1:], sums[:, -1]
    colours, centres, location = means[:, :3], means[:, 3:5], means[:, 5]
    variance = VARIANCE_PER_THRESHOLD * threshold
    contrast = local_contrast(colours, centres, areas / areas.sum(), variance)
    # Subtracting the minimum too would zero an object that fills most of a plain background.
    highest = contrast.max()
    return contrast / highest * location if highest > _ROUNDING_NOISE else np.zeros(count)
