"""The first look's score and the closer looks', as one map of logits."""

from collections.abc import Sequence

import cv2
import numpy as np

from saliency_core.features.looks import pixels_of
from saliency_core.features.messages import Look
from saliency_core.features.views import Extent
from saliency_core.regions.scaling import resize

_TILE_WEIGHT = 0.85
_TILE_REACH = 0.025
"""How far from the outline a tile is believed, as a share of the tile's side."""
_TILE_AGREEMENT = 0.6, 0.85
"""The IoUs with the map so far, at which a tile is not believed and is believed in full."""
_FEATHER = 0.1


def zoom(first: np.ndarray, looks: Sequence[Look]) -> float:
    """How many scores the closest look has, for each of the first look's."""
    areas = ((bottom - top) * (right - left) for top, bottom, left, right in (x.box for x in looks))
    sizes = (look.score.size for look in looks if look.score is not None)
    return max([1, *(size / area / first.size for size, area in zip(sizes, areas, strict=True))])


def merged(
    first: np.ndarray, looks: Sequence[Look], shape: tuple[int, ...], second_weight: float
) -> np.ndarray:
    logits = resize(first.astype(np.float32), shape[0], shape[1])
    for look in looks:
        if not look.is_tile:
            part, score, feather = _placed(look, logits)
            part += second_weight * feather * (score - part)
    if not (tiles := [look for look in looks if look.is_tile]):
        return logits
    # A tile cannot tell what the subject is, so it only moves the outline.
    change, weights = np.zeros((2, *logits.shape), np.float32)
    for look in tiles:
        part, score, feather = _placed(look, logits)
        place = pixels_of(look.box, logits.shape)
        trust = np.float32(np.interp(iou(part > 0, score > 0), _TILE_AGREEMENT, (0, 1)))
        weight = trust * feather * _near_outline(part > 0)
        change[place] += weight * (score - part)
        weights[place] += weight
    return logits + _TILE_WEIGHT * change / np.maximum(weights, 1)


def agreement(first: np.ndarray | None, looks: Sequence[Look]) -> float:
    """The IoU of the second look with the first, within its box. Without a second look, 1."""
    for look in looks:
        if first is not None and look.score is not None and not look.is_tile:
            part = first[pixels_of(look.box, first.shape)].astype(np.float32)
            return iou(resize(part, *look.score.shape) > 0, look.score > 0)
    return 1


def iou(first: np.ndarray, second: np.ndarray) -> float:
    return (np.count_nonzero(first & second) + 1) / (np.count_nonzero(first | second) + 1)


def _placed(look: Look, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The look's part of `logits`, its own score there, and a weight that fades at its edges."""
    assert look.score is not None
    part = logits[pixels_of(look.box, logits.shape)]
    return part, resize(look.score.astype(np.float32), *part.shape), _feather(look.box, part.shape)


def _feather(box: Extent, shape: tuple[int, ...]) -> np.ndarray:
    """The photo's own frame needs none."""
    ramps = []
    for start, end, count in ((*box[:2], shape[0]), (*box[2:], shape[1])):
        places = (np.arange(count, dtype=np.float32) + 0.5) / count
        gaps = np.minimum(places + (start < 1e-6), 1 - places + (end > 1 - 1e-6))
        ramps.append(np.minimum(gaps / _FEATHER, 1))
    return np.outer(*ramps)


def _near_outline(inside: np.ndarray) -> np.ndarray:
    window = (2 * round(_TILE_REACH * 2 * np.sqrt(inside.size)) + 1,) * 2
    share = cv2.blur(inside.astype(np.float32), window)
    return np.minimum(10 * np.minimum(share, 1 - share), 1)
