"""Closer looks: where to look again, given the first look's score."""

import numpy as np

from saliency_core.features.messages import Look
from saliency_core.features.requests import network_inputs
from saliency_core.features.views import Extent
from saliency_core.recipes.recipe import LookSettings

_MARGIN = 0.15
"""Of the subject's size, on each side of it."""
_SMALLEST_SIDE = 0.2
_FAINTEST = -3
"""A first look whose logits all lie below this has found nothing to look at."""
_TILE_SIDE = 0.6
_TILE_GAIN = 1.5
"""Tiles are worth their cost where the box has this many pixels for each of the backbone's."""


def closer_looks(
    score: np.ndarray, shape: tuple[int, ...], size: int, settings: LookSettings
) -> list[Look]:
    """For a source of this shape, and a backbone that takes `size` pixels a side."""
    score = score.astype(np.float32)
    if not (peak := score.max()) > _FAINTEST:
        return []
    top, bottom, left, right = box = box_round(score > min(-1, peak - 1))
    tall, wide = bottom - top, right - left
    looks = []
    if tall * wide <= settings.second_below:
        looks.append(Look(box, mirrored=True))
    if settings.tiles and tall * shape[0] * wide * shape[1] >= (_TILE_GAIN * size) ** 2:
        tall, wide = tall * _TILE_SIDE, wide * _TILE_SIDE
        looks += [
            Look((y, y + tall, x, x + wide), is_tile=True)
            for y in (top, bottom - tall)
            for x in (left, right - wide)
        ]
    return looks


def box_round(subject: np.ndarray) -> Extent:
    """Return the box of a mask that is not empty, with the margin that a second look takes."""
    return *_span(subject.max(axis=1)), *_span(subject.max(axis=0))


def look_inputs(source: np.ndarray, look: Look, size: int) -> tuple[np.ndarray, np.ndarray]:
    part = source[pixels_of(look.box, source.shape)]
    square, guide = network_inputs(part, size)
    return (square[:, ::-1], guide[:, ::-1]) if look.mirrored else (square, guide)


def pixels_of(box: Extent, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """At least one."""
    top, left = (
        min(round(box[0] * shape[0]), shape[0] - 1),
        min(round(box[2] * shape[1]), shape[1] - 1),
    )
    bottom, right = max(round(box[1] * shape[0]), top + 1), max(round(box[3] * shape[1]), left + 1)
    return slice(top, bottom), slice(left, right)


def _span(chosen: np.ndarray) -> tuple[float, float]:
    places = np.flatnonzero(chosen)
    start, end = places[0] / len(chosen), (places[-1] + 1) / len(chosen)
    margin = max(_MARGIN * (end - start), (_SMALLEST_SIDE - (end - start)) / 2)
    return max(0.0, float(start - margin)), min(1.0, float(end + margin))
