"""A matte from a map: how much of each pixel is subject, as in hair, fur and leaves.

The edge refiner first mends the map at the size that it was trained at. A larger picture then gets
further passes, each at about twice the size, up to its own. A pass looks only near the outline.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from saliency_core.features.refiner_graph import STRIDE, refiner_session
from saliency_core.regions.scaling import resize
from saliency_core.rendering.colour_clues import ColourClues
from saliency_core.rendering.subject import Box, binarise

_FIRST_PIXELS = 600_000
_MOST_GROWTH = 2.3
"""Of a picture's side, from one pass to the next."""
_SURE = 16
"""An alpha within this of 0 or 255 is no reason to look at a place."""


class _Tiling(NamedTuple):
    """In cells of `STRIDE` pixels."""

    reach: int
    """How far around the outline a round looks."""
    side: int
    """Of the largest tile, without the one cell around it that it also sees."""


_FIRST, _LATER = _Tiling(reach=3, side=48), _Tiling(reach=0, side=8)


def matte_of(pixels: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """Return the alpha of a photo's subject. The photo, its map and the alpha are uint8."""
    first, *later = _sizes(*saliency.shape)
    small, levels = _at(pixels, first), _at(saliency, first)
    if not binarise(levels).any():  # A subject of a few pixels has no edge to refine.
        return binarise(saliency)
    clues = ColourClues(small, levels)
    alpha = _attached(_refined(small, levels, clues, is_first=True), levels)
    for size in later:
        alpha = cv2.resize(alpha, size[::-1], interpolation=cv2.INTER_CUBIC)
        alpha = _refined(_at(pixels, size), alpha, clues, is_first=False)
    return alpha


def _sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Return the height and width of each pass. The last is the picture's own."""
    growth = max(1, math.sqrt(height * width / _FIRST_PIXELS))
    steps = math.ceil(math.log(growth, _MOST_GROWTH))
    scales = np.geomspace(1 / growth, 1, steps + 1)
    return [(max(1, round(height * x)), max(1, round(width * x))) for x in scales]


def _at(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return picture if picture.shape[:2] == size else resize(picture, *size)


def _refined(
    pixels: np.ndarray, given: np.ndarray, clues: ColourClues, is_first: bool
) -> np.ndarray:
    """Refine the cells near the outline, then those that a strand or a gap has led to, and so on."""
    tiling, is_refined = _FIRST if is_first else _LATER, not is_first
    alpha, followed = binarise(given), _outline_cells(given)
    wanted = done = _around(followed, tiling.reach)
    while wanted.any():
        for box in _tiles(wanted, tiling.side):
            _refine_tile(pixels, given, clues, is_refined, box, alpha)
        reached = _outline_cells(alpha) & ~followed
        followed = followed | reached
        wanted = _around(reached, 1) & ~done
        given, is_refined, done = alpha.copy(), True, done | wanted
    return alpha


def _refine_tile(
    pixels: np.ndarray,
    given: np.ndarray,
    clues: ColourClues,
    is_refined: bool,
    box: Box,
    alpha: np.ndarray,
) -> None:
    """Write the box's matte into `alpha`. It fades out around the box, which leaves no seam."""
    height, width = given.shape
    seen = box.grown(STRIDE).within(Box(0, 0, width, height))
    wide, tall = seen.size
    margins = 0, -tall % STRIDE, 0, -wide % STRIDE
    tile, rough = (
        cv2.copyMakeBorder(x[seen.part], *margins, cv2.BORDER_REFLECT) for x in (pixels, given)
    )
    ys, xs = seen.top + np.arange(tile.shape[0]), seen.left + np.arange(tile.shape[1])
    tile_clues = clues.of(tile, ys / height, xs / width, is_refined)
    found = refiner_session()(tile[None], rough[None], tile_clues[None])[0][0, :tall, :wide]
    weights = np.outer(_fade(ys[:tall], box.top, box.bottom), _fade(xs[:wide], box.left, box.right))
    before = alpha[seen.part]
    alpha[seen.part] = np.rint(before + weights * (found * 255 - before))


def _fade(places: np.ndarray, start: int, stop: int) -> np.ndarray:
    outside = np.maximum(start - places, places - (stop - 1))
    return (1 - outside / (0.75 * STRIDE)).clip(0, 1).astype(np.float32)


def _outline_cells(alpha: np.ndarray) -> np.ndarray:
    """Return which cells are neither all subject nor all background, or touch the other kind."""
    lowest, highest = (_by_cell(extreme, alpha) for extreme in (np.minimum, np.maximum))
    solid, empty = lowest >= 255 - _SURE, highest <= _SURE
    return ~(solid | empty) | (solid & _around(empty, 1)) | (empty & _around(solid, 1))


def _by_cell(extreme: np.ufunc, alpha: np.ndarray) -> np.ndarray:
    rows = [extreme.reduce(alpha[top : top + STRIDE]) for top in range(0, len(alpha), STRIDE)]
    return extreme.reduceat(np.stack(rows), np.arange(0, alpha.shape[1], STRIDE), axis=1)


def _around(cells: np.ndarray, reach: int) -> np.ndarray:
    return cv2.dilate(cells.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)).view(bool)


def _tiles(cells: np.ndarray, side: int) -> Iterator[Box]:
    """Yield the box, in pixels, around the chosen cells in each square of a grid."""
    for top, left in product(*(range(0, count, side) for count in cells.shape)):
        x, y, wide, tall = cv2.boundingRect(
            cells[top : top + side, left : left + side].view(np.uint8)
        )
        if wide:
            yield Box(*(STRIDE * n for n in (left + x, top + y, left + x + wide, top + y + tall)))


def _attached(alpha: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Clear the specks that do not touch the map's subject."""
    count, parts = cv2.connectedComponents((alpha > 0).view(np.uint8))
    is_kept = np.zeros(count, bool)
    is_kept[parts[binarise(levels) > 0]] = True
    return alpha * is_kept[parts]
