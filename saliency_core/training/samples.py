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
class TokenSample:
    """What the token head trains on."""

    tokens: np.ndarray
    scales: np.ndarray
    guide: np.ndarray
    target: np.ndarray


@dataclass
class Sample:
    """A photo, or another view made from it."""

    photo: str
    leaves: np.ndarray
    parent: np.ndarray
    columns: Columns
    areas: np.ndarray
    shares: np.ndarray
    """How much of each leaf is salient."""
    for_head: TokenSample | None

    def tree(self) -> Tree:
        """Made anew, because a tree caches tables that are too large to keep for every sample."""
        return Tree(self.leaves.astype(np.int32), self.parent)


def samples_of(name: str, arrays: Mapping[str, np.ndarray], mask: np.ndarray) -> Iterator[Sample]:
    """The photo itself, then its other views where the mask leaves no doubt about them."""
    yield _sample(name, arrays, "photo", mask)
    nothing = np.zeros((1, 1), bool)
    if "corner/box" in arrays and not cut(mask, tuple(arrays["corner/box"])).any():
        yield _sample(name, arrays, "corner", nothing)
    if "close/box" in arrays:
        part = cut(mask, tuple(arrays["close/box"]))
        if part.mean() >= _LEAST_CLOSE_SHARE:
            yield _sample(name, arrays, "close", part)
    if "blank/rows" in arrays:
        yield _sample(name, arrays, "blank", nothing)


def _sample(name: str, arrays: Mapping[str, np.ndarray], view: str, mask: np.ndarray) -> Sample:
    leaves = arrays[f"{view}/leaves"]
    grey = mask.astype(np.uint8) * 255
    areas = np.bincount(leaves.ravel())
    salient = np.bincount(leaves.ravel(), resize(grey, *leaves.shape).ravel()) / 255
    for_head = None
    if f"{view}/tokens" in arrays:
        guide = arrays[f"{view}/guide"]
        tokens, scales = arrays[f"{view}/tokens"], arrays[f"{view}/token_scales"]
        for_head = TokenSample(tokens, scales, guide, resize(grey, *guide.shape[:2]))
    columns = stored_columns(arrays, view)
    return Sample(name, leaves, arrays[f"{view}/parent"], columns, areas, salient / areas, for_head)
