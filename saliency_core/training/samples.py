"""Stored features, joined with the masks of the day."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from saliency_core.features.basic import Columns
from saliency_core.features.views import cut
from saliency_core.models.extraction import stored_columns
from saliency_core.regions.scaling import resize
from saliency_core.regions.tree import Tree

_LEAST_CLOSE_SHARE = 0.05
"""With less of the subject than this, something else may well be a close-up's subject."""


@dataclass
class HeadInput:
    """What the token head trains on."""

    tokens: np.ndarray
    scales: np.ndarray
    guide: np.ndarray
    target: np.ndarray
    """How much of each pixel is salient, from 0 to 255."""
    known: np.ndarray | None = None
    """How much of each pixel is not ignored, likewise. None if nothing is."""


@dataclass
class TrainingView:
    """A photo, or another view made from it."""

    photo: str
    leaves: np.ndarray
    parent: np.ndarray
    columns: Columns
    areas: np.ndarray
    """The pixels of each leaf that are not ignored, and 0 for a leaf that mostly is."""
    shares: np.ndarray
    """How much of each leaf is salient."""
    for_head: HeadInput | None

    def tree(self) -> Tree:
        """Made anew, because a tree caches tables that are too large to keep for every sample."""
        return Tree(self.leaves.astype(np.int32), self.parent)


def samples_of(
    name: str, arrays: Mapping[str, np.ndarray], mask: np.ndarray, ignored: np.ndarray | None = None
) -> Iterator[TrainingView]:
    """The photo itself, then its other views where the mask leaves no doubt about them."""
    yield _sample(name, arrays, "photo", mask, ignored)
    nothing = np.zeros((1, 1), bool)
    maybe = mask if ignored is None else mask | ignored
    if "corner/box" in arrays and not cut(maybe, tuple(arrays["corner/box"])).any():
        yield _sample(name, arrays, "corner", nothing)
    if "close/box" in arrays:
        box = tuple(arrays["close/box"])
        part = cut(mask, box)
        if part.mean() >= _LEAST_CLOSE_SHARE:
            yield _sample(
                name, arrays, "close", part, None if ignored is None else cut(ignored, box)
            )
    if "blank/rows" in arrays:
        yield _sample(name, arrays, "blank", nothing)


def _sample(
    name: str,
    arrays: Mapping[str, np.ndarray],
    view: str,
    mask: np.ndarray,
    ignored: np.ndarray | None = None,
) -> TrainingView:
    leaves = arrays[f"{view}/leaves"]
    areas, salient = np.bincount(leaves.ravel()), _area_in_leaves(mask, leaves)
    if ignored is not None:
        known = _area_in_leaves(~ignored, leaves)
        areas = np.where(2 * known >= areas, known, 0)
    shares = np.divide(salient, areas, out=np.zeros_like(salient), where=areas > 0)
    for_head = None
    if f"{view}/tokens" in arrays:
        guide = arrays[f"{view}/guide"]
        tokens, scales = arrays[f"{view}/tokens"], arrays[f"{view}/token_scales"]
        for_head = HeadInput(tokens, scales, guide, _coverage(mask, guide))
        if ignored is not None:
            for_head.known = _coverage(~ignored, guide)
    columns = stored_columns(arrays, view)
    return TrainingView(name, leaves, arrays[f"{view}/parent"], columns, areas, shares, for_head)


def _coverage(region: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """How much of each of the picture's pixels the region covers, from 0 to 255."""
    return resize(region.astype(np.uint8) * 255, *picture.shape[:2])


def _area_in_leaves(region: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    return np.bincount(leaves.ravel(), _coverage(region, leaves).ravel()) / 255
