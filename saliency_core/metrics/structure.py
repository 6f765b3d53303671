"""S-measure (Fan et al., ICCV 2017), from histograms of the four parts around the mask's centre."""

import math

import numpy as np
from numba import njit

from saliency_core.metrics.levels import LEVELS, Stretch


def quadrant_histograms(
    saliency: np.ndarray, mask: np.ndarray, ignored: np.ndarray | None = None
) -> np.ndarray:
    """Counts of levels, shaped (4 quadrants, outside or inside the mask, 256)."""
    inside = mask.view(np.uint8)
    # The cuts lie just past the centre.
    row, column = (round(total / max(count, 1)) + 1 for total, count in _moments(inside))
    kinds = inside if ignored is None else np.where(ignored, np.uint8(2), inside)
    return _count(saliency, kinds, row, column)[:, :2]


def s_measure(quadrants: np.ndarray, stretch: Stretch) -> float:
    outside, inside = quadrants.sum(axis=0)
    size, values = quadrants.sum(), stretch.values
    if not inside.any():
        return float(1 - (outside * values).sum() / size)
    if not outside.any():
        return float((inside * values).sum() / size)
    objects = _weighted_evenness(inside, values) + _weighted_evenness(outside, 1 - values)
    moments = (quadrants @ stretch.powers).tolist()
    regions = sum(_weighted_similarity(x, y, stretch.span) for x, y in moments)
    return max(0.0, float((objects + regions) / (2 * size)))


@njit(cache=True, nogil=True)
def _moments(inside: np.ndarray) -> tuple[tuple[int, int], tuple[int, int]]:
    """The centre of mass, down and across, as fractions."""
    columns = np.zeros(inside.shape[1], np.int32)
    down = across = count = 0
    for y in range(len(inside)):
        row, filled = inside[y], 0
        for x in range(len(row)):
            columns[x] += row[x]
            filled += row[x]
        down, count = down + y * filled, count + filled
    for x in range(len(columns)):
        across += x * columns[x]
    return (down, count), (across, count)


@njit(cache=True, nogil=True)
def _count(saliency: np.ndarray, kinds: np.ndarray, row: int, column: int) -> np.ndarray:
    counts = np.zeros((4, 3 * LEVELS), np.int64)
    keys = np.empty(saliency.shape[1], np.uint16)
    for y in range(len(saliency)):
        levels, kind = saliency[y], kinds[y]
        for x in range(len(keys)):
            keys[x] = kind[x] * LEVELS + levels[x]
        _add_runs(counts[2 * (y >= row)], keys[:column])
        _add_runs(counts[2 * (y >= row) + 1], keys[column:])
    return counts.reshape(4, 3, LEVELS)


@njit(cache=True, nogil=True)
def _add_runs(counts: np.ndarray, keys: np.ndarray) -> None:
    """Maps are mostly flat, and adding 1 to the same count again and again is slow."""
    last, run = np.uint16(0), 0
    for key in keys:
        if key != last:
            counts[last] += run
            last, run = key, 0
        run += 1
    counts[last] += run


@njit(cache=True, nogil=True)
def _weighted_evenness(counts: np.ndarray, values: np.ndarray) -> float:
    """How bright and even some pixels are, times their number."""
    size, total, spread = 0, 0.0, 0.0
    for level in range(LEVELS):
        size, total = size + counts[level], total + counts[level] * values[level]
    mean = total / size
    for level in range(LEVELS):
        spread += counts[level] * (values[level] - mean) ** 2
    return size * 2 * mean / (mean**2 + 1 + math.sqrt(spread / max(size - 1, 1)))


def _weighted_similarity(outside: list[int], inside: list[int], span: int) -> float:
    """SSIM of a quadrant times its size, from the sums of its steps to the powers 0, 1 and 2.

    It is in whole numbers, since it jumps from 0 to 1 where both sides are flat.
    """
    size, x, xx = map(sum, zip(outside, inside, strict=True))
    y, xy = inside[0] * span, inside[1] * span
    agreement = 4 * x * y * (size * xy - x * y)
    scale = (x * x + y * y) * (size * xx - x * x + size * y * span - y * y)
    return size * (agreement / scale if scale else 1.0)
