"""Weighted F (Margolin et al., CVPR 2014)."""

import math

import cv2
import numpy as np
from numba import njit

REACH = 3
GAUSSIAN = cv2.getGaussianKernel(2 * REACH + 1, 5, cv2.CV_32F).ravel()
HALVING_DISTANCE = 5
FAR = 24 * HALVING_DISTANCE
"""From here on, a false alarm's discount is below what float32 resolves."""
SEARCH = math.floor(REACH * math.sqrt(2))
DISCOUNTS = (0.5 ** (np.sqrt(np.arange(FAR**2 + 1)) / HALVING_DISTANCE)).astype(np.float32)
"""By squared distance."""


def _offsets_by_squared_length() -> np.ndarray:
    """Eight (dy, dx) a length: leftmost, then topmost first, as SciPy settles equal distances."""
    table = np.zeros((2 * REACH**2 + 1, 8, 2), np.intp)
    span = range(-SEARCH, SEARCH + 1)
    for squared, row in enumerate(table):
        offsets = [(dy, dx) for dx in span for dy in span if dy * dy + dx * dx == squared]
        row[: len(offsets)] = np.reshape(offsets, (-1, 2))
    return table


OFFSETS = _offsets_by_squared_length()


def weighted_f(
    saliency: np.ndarray, mask: np.ndarray, histograms: np.ndarray, values: np.ndarray
) -> float:
    """`histograms` counts the levels outside and inside the mask. `values` maps them to 0-1."""
    inside = int(histograms[1].sum())
    if not inside:
        return 0.0
    values = values.astype(np.float32)
    mass_outside, mass_inside = (histograms * values).sum(axis=1)
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))

    def around(margin: int) -> tuple[slice, slice]:
        rows = slice(max(top - margin, 0), top + height + margin)
        return rows, slice(max(left - margin, 0), left + width + margin)

    # Only the pixels near the mask need their distance from it.
    near, close = around(FAR), around(REACH)
    saliency_near = np.ascontiguousarray(saliency[near])
    squared = np.empty(mask.shape, np.uint16)
    squared[near] = distances = _squared_distances(
        np.ascontiguousarray(mask[near]), saliency_near, int(np.count_nonzero(values == 0))
    )
    error = cv2.LUT(saliency[close], 1 - values)
    hits = inside - _missed(error, np.ascontiguousarray(squared[close]))
    # A false alarm counts twice, less a discount that fades with distance and is whole inside.
    discount = _discounted(cv2.LUT(saliency_near, values), distances, DISCOUNTS) - mass_inside
    return float(2 * hits / (inside + hits + 2 * mass_outside - discount))


@njit(cache=True, nogil=True)
def _squared_distances(mask: np.ndarray, saliency: np.ndarray, lit: int) -> np.ndarray:
    """From the mask, up to FAR. Beyond SEARCH they are right only where the map reaches `lit`."""
    height, width = mask.shape
    found = np.empty((height, width), np.uint16)
    # Each column's distance from above, and then from below.
    steps = np.full(width, FAR, np.uint16)
    for y in range(height):
        inside, row = mask[y], found[y]
        for x in range(width):
            row[x] = steps[x] = 0 if inside[x] else min(np.uint16(steps[x] + 1), np.uint16(FAR))
    line = np.full(width + 2 * FAR, FAR**2, np.uint16)
    centre = line[FAR:]
    for y in range(height - 1, -1, -1):
        row = found[y]
        for x in range(width):
            steps[x] = min(np.uint16(steps[x] + 1), row[x])
        for x in range(width):
            row[x] = centre[x] = steps[x] * steps[x]
        # Trying every shift on whole vectors beats the linear algorithms at these distances.
        for shift in range(1, FAR, 4):
            if shift % 16 == SEARCH + 1 and _farthest_lit(row, saliency[y], lit) <= shift * shift:
                break
            _try_shifts(row, line[FAR - shift - 3 :], line[FAR + shift :], shift)
    return found


@njit(cache=True, nogil=True)
def _try_shifts(row: np.ndarray, left: np.ndarray, right: np.ndarray, shift: int) -> None:
    """Four shifts to both sides at once."""
    first, second = np.uint16(shift**2), np.uint16((shift + 1) ** 2)
    third, fourth = np.uint16((shift + 2) ** 2), np.uint16((shift + 3) ** 2)
    for x in range(len(row)):
        row[x] = min(
            row[x],
            np.uint16(min(left[x + 3], right[x]) + first),
            np.uint16(min(left[x + 2], right[x + 1]) + second),
            np.uint16(min(left[x + 1], right[x + 2]) + third),
            np.uint16(min(left[x], right[x + 3]) + fourth),
        )


@njit(cache=True, nogil=True)
def _farthest_lit(row: np.ndarray, levels: np.ndarray, lit: int) -> np.uint16:
    farthest, dark = np.uint16(0), np.uint8(lit - 1)
    for x in range(len(row)):
        farthest = max(farthest, np.uint16(row[x] * (levels[x] > dark)))
    return farthest


@njit(cache=True, nogil=True, fastmath=True)
def _discounted(stretched: np.ndarray, squared: np.ndarray, discounts: np.ndarray) -> float:
    total = 0.0
    for y in range(len(squared)):
        values, distances = stretched[y], squared[y]
        for x in range(len(values)):
            total += values[x] * discounts[distances[x]]
    return total


def _missed(error: np.ndarray, squared: np.ndarray) -> float:
    """The error inside the mask, where a pixel is forgiven down to its neighbourhood's error."""
    _spread_outwards(error, squared, np.flatnonzero(squared - np.uint16(1) < len(OFFSETS) - 1))
    blurred = cv2.sepFilter2D(error, -1, GAUSSIAN, GAUSSIAN, borderType=cv2.BORDER_CONSTANT)
    return _least_inside(error.ravel(), blurred.ravel(), squared.ravel())


@njit(cache=True, nogil=True)
def _spread_outwards(error: np.ndarray, squared: np.ndarray, targets: np.ndarray) -> None:
    """Give outside pixels the error of the nearest inside one, as far as the blur can see."""
    height, width = error.shape
    for target in targets:
        y, x = divmod(target, width)
        for probe in range(8):
            row, column = y + OFFSETS[squared[y, x], probe, 0], x + OFFSETS[squared[y, x], probe, 1]
            if 0 <= row < height and 0 <= column < width and not squared[row, column]:
                error[y, x] = error[row, column]
                break


@njit(cache=True, nogil=True, fastmath=True)
def _least_inside(error: np.ndarray, blurred: np.ndarray, squared: np.ndarray) -> float:
    total = 0.0
    for place in range(len(error)):
        total += min(error[place], blurred[place]) * np.float32(squared[place] == 0)
    return total
