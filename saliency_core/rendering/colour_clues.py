"""How typical each colour is of a photo's subject and of its background, for the edge refiner.

The refiner sees one tile at a time. These clues tell it what the rest of the photo looks like, so
that it knows the sky in a gap far inside a tree.
"""

import cv2
import numpy as np
from numba import njit
from scipy.ndimage import correlate1d

from saliency_core.regions.scaling import resize

_CELLS, _BINS = 6, 14
"""Colours are counted in each cell of a square grid, with so many bins along each of 3 axes."""
_SAMPLES = 240
"""Along each side of the photo."""
_RARE = 2e-4
"""The share of a side's pixels in a bin, below which its colour counts as unseen there."""


class ColourClues:
    """Histograms of the colours on both sides of an alpha, nearby and over the whole photo."""

    def __init__(self, pixels: np.ndarray, alpha: np.ndarray) -> None:
        size = _SAMPLES, _SAMPLES
        colours = cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        inside = cv2.blur(resize(alpha, *size) / np.float32(255), (5, 5))
        counts = _count(colours, np.dstack([inside, 1 - inside]) ** 6)
        for axis, spread in enumerate((0.4, 0.4, 0.4, 0.2, 0.2)):
            counts = correlate1d(counts, [spread, 1, spread], axis, mode="constant")
        subject, behind = _shares(counts)
        anywhere = np.broadcast_to(_odds(*_shares(counts.sum((0, 1)))), subject.shape)
        seen = (side / (side + 10 * _RARE) for side in (subject, behind))
        self._table = np.stack([_odds(subject, behind), anywhere, *seen], axis=-1) * 255

    def of(self, tile: np.ndarray, ys: np.ndarray, xs: np.ndarray, is_refined: bool) -> np.ndarray:
        """Return 5 bytes for each 2×2 block of a tile of the photo.

        `ys` and `xs` place the tile's rows and columns in the photo, from 0 to 1. The last byte
        says whether the alpha that goes with the tile is the refiner's own, or a model's map.
        """
        half = resize(tile, len(ys) // 2, len(xs) // 2)
        clues = np.full((*half.shape[:2], 5), 255 * is_refined, np.uint8)
        ys, xs = (x[::2].astype(np.float32) for x in (ys, xs))
        _look_up(self._table, half, ys, xs, clues)
        return clues


def _shares(counts: np.ndarray) -> np.ndarray:
    """Return each bin's share of a side's pixels, with the sides along the first axis."""
    counts = np.ascontiguousarray(np.moveaxis(counts, -1, 0))
    return counts / (counts.sum((-3, -2, -1), keepdims=True) + 20)


def _odds(subject: np.ndarray, behind: np.ndarray) -> np.ndarray:
    return (np.log((subject + _RARE) / (behind + _RARE)) / 12 + 0.5).clip(0, 1)


@njit(cache=True, nogil=True)
def _bins(colour: np.ndarray) -> tuple[float, float, float]:
    """Place a colour by lightness and two hues, which shade changes little. Greys get more bins."""
    red, green, blue = float(colour[0]), float(colour[1]), float(colour[2])
    total, middle = red + green + blue, (_BINS - 1) / 2
    first, second = red - green, (red + green) / 2 - blue
    grey = 0.15 * total + 12
    return (
        total / 766 * (_BINS - 1),
        middle + middle * first / (abs(first) + grey),
        middle + middle * second / (abs(second) + grey),
    )


@njit(cache=True, nogil=True)
def _count(colours: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts = np.zeros((_CELLS, _CELLS, _BINS, _BINS, _BINS, 2), np.float32)
    for y in range(_SAMPLES):
        for x in range(_SAMPLES):
            a, b, c = _bins(colours[y, x])
            row, column = y * _CELLS // _SAMPLES, x * _CELLS // _SAMPLES
            for side in range(2):
                counts[row, column, round(a), round(b), round(c), side] += weights[y, x, side]
    return counts


@njit(cache=True, nogil=True)
def _look_up(
    table: np.ndarray, colours: np.ndarray, ys: np.ndarray, xs: np.ndarray, out: np.ndarray
) -> None:
    """Interpolate the table between the 32 nearest entries, by place and by colour."""
    flat = table.ravel()
    for y in range(len(ys)):
        down = min(max(ys[y] * _CELLS - 0.5, 0), _CELLS - 1.001)
        for x in range(len(xs)):
            across = min(max(xs[x] * _CELLS - 0.5, 0), _CELLS - 1.001)
            a, b, c = _bins(colours[y, x])
            first = second = third = fourth = 0.5
            for cell in range(4):
                row, column = int(down) + cell // 2, int(across) + cell % 2
                by_place = (1 - abs(down - row)) * (1 - abs(across - column))
                for corner in range(8):
                    i, j, k = int(a) + corner // 4, int(b) + corner // 2 % 2, int(c) + corner % 2
                    weight = by_place * (1 - abs(a - i)) * (1 - abs(b - j)) * (1 - abs(c - k))
                    at = 4 * ((((row * _CELLS + column) * _BINS + i) * _BINS + j) * _BINS + k)
                    first += weight * flat[at]
                    second += weight * flat[at + 1]
                    third += weight * flat[at + 2]
                    fourth += weight * flat[at + 3]
            out[y, x, 0], out[y, x, 1], out[y, x, 2], out[y, x, 3] = first, second, third, fourth
