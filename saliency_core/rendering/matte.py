"""A matte from a map: how much of each pixel is subject, as in hair, fur and leaves.

The edge refiner first mends the map at the size that it was trained at, in two passes. A larger
picture then gets further passes, each at about twice the size, up to its own. A pass looks only
near the outline.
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
_MOST_DOUBT = 5
"""How far a map may differ from its mask, in pixels for each pixel of the outline."""
_MOST_SOFT = 0.4
"""With more of a picture partly transparent, the refiner starts again, from the mask."""
_ENLARGED_SLOPE = 1.3
"""Enlarging blurs an edge, and this much steepening gives a part of that back."""
_LAST_SLOPE = 1.15
"""The finished matte is made this much steeper, which clears the haze that the refiner leaves."""
_LINKED = 64
"""The least alpha of a pixel that links a strand to the subject."""
_SURE = 16
"""An alpha within this of 0 or 255 is no reason to look at a place."""


class _Tiling(NamedTuple):
    """In cells of `STRIDE` pixels."""

    reach: int
    """How far around the outline a round looks."""
    side: int
    """Of the largest tile, without the one cell around it that it also sees."""


_FIRST, _SECOND, _LATER = _Tiling(3, 48), _Tiling(1, 48), _Tiling(0, 8)


def matte_of(pixels: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """Return the alpha of a photo's subject. The photo, its map and the alpha are uint8."""
    first, *later = _sizes(*saliency.shape)
    small, levels = _at(pixels, first), _at(saliency, first)
    if not (mask := binarise(levels)).any():  # A subject of a few pixels has no edge to refine.
        return binarise(saliency)
    for alpha in _decided(levels), mask.copy():
        clues = ColourClues(small, alpha)
        _refine(small, alpha, clues, _FIRST, is_map=True)
        _refine(small, alpha, clues, _SECOND)
        if ((alpha > _SURE) & (alpha < 255 - _SURE)).mean() <= _MOST_SOFT:
            break
    # Where an outline follows no edge, as inside fur, the refiner wanders off after the texture.
    if cv2.norm(alpha, mask, cv2.NORM_L1) > cv2.norm(mask, cv2.NORM_L1):
        return binarise(saliency)
    alpha = ~_attached(~alpha, ~alpha)  # Faint spots inside the subject go.
    for size in later:
        alpha = cv2.resize(alpha, size[::-1], interpolation=cv2.INTER_CUBIC)
        _steepen(alpha, _ENLARGED_SLOPE)
        _refine(_at(pixels, size), alpha, clues, _LATER)
    return _steepen(alpha, _LAST_SLOPE)


def _steepen(alpha: np.ndarray, slope: float) -> np.ndarray:
    """In place, about one half."""
    return cv2.addWeighted(alpha, slope, alpha, 0, 127.5 * (1 - slope), dst=alpha)


def _sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Return the height and width of each pass. The last is the picture's own."""
    growth = max(1, math.sqrt(height * width / _FIRST_PIXELS))
    steps = math.ceil(math.log(growth, _MOST_GROWTH))
    scales = np.geomspace(1 / growth, 1, steps + 1)
    return [(max(1, round(height * x)), max(1, round(width * x))) for x in scales]


def _at(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return picture if picture.shape[:2] == size else resize(picture, *size)


def _decided(levels: np.ndarray) -> np.ndarray:
    """Steepen a map that is grey over wide areas, as HS's is, or its cut-out would be a ghost."""
    mask = binarise(levels)
    outline = cv2.countNonZero(cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3)))) / 2
    for slope in 1, 1.4, 2, 3, 5, 10, 255:
        steeper = _steepen(levels.copy(), slope)
        if cv2.norm(steeper, mask, cv2.NORM_L1) / 255 <= _MOST_DOUBT * outline:
            break
    return steeper


def _refine(
    pixels: np.ndarray, alpha: np.ndarray, clues: ColourClues, tiling: _Tiling, is_map: bool = False
) -> None:
    """In place: the cells near the outline, then those that a strand or a gap led to, and so on."""
    followed = _outline_cells(alpha)
    wanted, done = _around(followed, tiling.reach), np.zeros_like(followed)
    start = None if tiling is _LATER else alpha.copy()
    while True:
        is_refined = not is_map or bool(done.any())
        boxes = list(_tiles(wanted, tiling.side))
        mattes = [_tile_matte(pixels, alpha, clues, is_refined, box) for box in boxes]
        if not done.any():  # Whatever no tile covers is solid or empty.
            cv2.threshold(alpha, 127, 255, cv2.THRESH_BINARY, dst=alpha)
        for box, matte in zip(boxes, mattes, strict=True):
            _blend(alpha, box, matte)
        if start is not None:  # Far from any subject, the refiner may take grass for hair.
            alpha[:] = _attached(alpha, start)
        done |= wanted
        reached = _outline_cells(alpha) & ~followed
        followed |= reached
        if not (wanted := _around(reached, 1) & ~done).any():
            return


def _tile_matte(
    pixels: np.ndarray, alpha: np.ndarray, clues: ColourClues, is_refined: bool, box: Box
) -> np.ndarray:
    height, width = alpha.shape
    seen = _seen(box, alpha)
    wide, tall = seen.size
    margins = 0, -tall % STRIDE, 0, -wide % STRIDE
    tile, rough = (
        cv2.copyMakeBorder(x[seen.part], *margins, cv2.BORDER_REFLECT) for x in (pixels, alpha)
    )
    ys, xs = seen.top + np.arange(tile.shape[0]), seen.left + np.arange(tile.shape[1])
    tile_clues = clues.of(tile, ys / height, xs / width, is_refined)
    (found,) = refiner_session()(tile[None], rough[None], tile_clues[None])
    return cv2.convertScaleAbs(found[0, :tall, :wide], alpha=255)


def _seen(box: Box, alpha: np.ndarray) -> Box:
    return box.grown(STRIDE).within(Box(0, 0, *alpha.shape[::-1]))


def _blend(alpha: np.ndarray, box: Box, matte: np.ndarray) -> None:
    """Write a tile's matte into `alpha`. It fades out around the box, which leaves no seam."""
    seen = _seen(box, alpha)
    down = _fade(np.arange(seen.top, seen.bottom), box.top, box.bottom)
    weights = np.outer(down, _fade(np.arange(seen.left, seen.right), box.left, box.right))
    alpha[seen.part] = cv2.blendLinear(matte, alpha[seen.part], weights, 1 - weights)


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
    """Keep the parts of `alpha` that are linked to where `levels` passes half, and their fringe."""
    count, labels = cv2.connectedComponents((alpha >= _LINKED).view(np.uint8))
    parts = labels.astype(np.int32, copy=False)
    is_kept = np.zeros(count, bool)
    is_kept[parts[levels > 127]] = True
    is_kept[0] = False
    return alpha * _around(is_kept[parts], 4)
