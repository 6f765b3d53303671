"""From a map of labels to its regions' adjacency and totals."""

import numpy as np
from numba import njit


def adjacent_pairs(labels: np.ndarray, count: int) -> np.ndarray:
    """The (E, 2) int32 pairs of regions that share a side, each once, as sorted (low, high)."""
    return _adjacent_pairs(_checked(labels, count), count)


def region_sums(labels: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """The (count, C) float64 sums of (H, W, C) values over each region."""
    if values.ndim != 3 or values.shape[:2] != labels.shape:
        raise ValueError(f"Values of shape {values.shape} do not fit labels of {labels.shape}.")
    rows = np.ascontiguousarray(values).reshape(labels.size, values.shape[2])
    return _region_sums(_checked(labels, count).ravel(), count, rows)


def _checked(labels: np.ndarray, count: int) -> np.ndarray:
    # Compiled code does not check its indices.
    if labels.min() < 0 or labels.max() >= count:
        raise ValueError(f"Labels must lie in 0..{count - 1}.")
    return np.ascontiguousarray(labels, dtype=np.int32)


@njit(cache=True, nogil=True)
def _region_sums(labels: np.ndarray, count: int, rows: np.ndarray) -> np.ndarray:
    sums = np.zeros((count, rows.shape[1]))
    for pixel in range(labels.size):
        label = np.uint32(labels[pixel])
        for channel in range(rows.shape[1]):
            sums[label, channel] += rows[pixel, channel]
    return sums


@njit(cache=True, nogil=True)
def _adjacent_pairs(labels: np.ndarray, count: int) -> np.ndarray:
    height, width = labels.shape
    pairs = np.empty((2 * labels.size, 2), np.int32)
    found = 0
    for y in range(height):
        row, below = labels[y], labels[min(y + 1, height - 1)]
        for x in range(width):
            here = row[x]
            for other in (row[min(x + 1, width - 1)], below[x]):
                # Always writing, and keeping only what differs, avoids an unpredictable branch.
                pairs[found, 0], pairs[found, 1] = min(here, other), max(here, other)
                found += here != other

    pairs = _sorted_by(pairs[:found], 1, count)
    last_partner = np.full(count, -1, np.int32)
    kept = 0
    for index in range(found):
        low, high = pairs[index, 0], pairs[index, 1]
        pairs[kept, 0], pairs[kept, 1] = low, high
        kept += last_partner[low] != high
        last_partner[low] = high
    return _sorted_by(pairs[:kept], 0, count)


@njit(cache=True, nogil=True)
def _sorted_by(pairs: np.ndarray, column: int, count: int) -> np.ndarray:
    """A stable counting sort."""
    starts = np.zeros(count + 1, np.int64)
    for index in range(len(pairs)):
        starts[pairs[index, column] + 1] += 1
    starts = np.cumsum(starts)
    ordered = np.empty((len(pairs), 2), np.int32)
    for index in range(len(pairs)):
        key = pairs[index, column]
        ordered[starts[key], 0], ordered[starts[key], 1] = pairs[index, 0], pairs[index, 1]
        starts[key] += 1
    return ordered
