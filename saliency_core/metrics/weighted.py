"""Weighted F (Margolin et al., CVPR 2014)."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np

REACH = 3
GAUSSIAN = cv2.getGaussianKernel(2 * REACH + 1, 5, cv2.CV_32F)
HALVING_DISTANCE = 5
FAR = 25 * HALVING_DISTANCE
"""From here on, a false alarm's discount is below what float32 resolves."""
SEARCH = math.floor(REACH * math.sqrt(2))

Window = tuple[slice, slice]


def _offsets_by_squared_length() -> np.ndarray:
    """Eight (dy, dx) a length: leftmost, then topmost first, as SciPy settles equal distances."""
    table = np.zeros((2 * REACH**2 + 1, 8, 2), np.intp)
    span = range(-SEARCH, SEARCH + 1)
    for squared, row in enumerate(table):
        offsets = [(dy, dx) for dx in span for dy in span if dy * dy + dx * dx == squared]
        row[: len(offsets)] = np.reshape(offsets, (-1, 2))
    return table


OFFSETS = _offsets_by_squared_length()


@contextmanager
def _without_ipp() -> Iterator[None]:
    """Intel's distance transform rounds differently depending on where an array lies in memory."""
    before = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    try:
        yield
    finally:
        cv2.ipp.setUseIPP(before)


@_without_ipp()
def weighted_f(
    saliency: np.ndarray, mask: np.ndarray, histograms: np.ndarray, values: np.ndarray
) -> float:
    """`histograms` counts the levels outside and inside the mask. `values` maps them to 0-1."""
    inside = int(histograms[1].sum())
    if not inside:
        return 0.0
    values = values.astype(np.float32)
    mass_outside, mass_inside = (histograms * values).sum(axis=1)

    # Only the pixels near the mask need their distance from it, and of those only the lit ones.
    near = _box(mask, FAR)
    saliency, mask = saliency[near], mask[near]
    box = _box(mask | (saliency >= np.count_nonzero(values == 0)), REACH)
    stretched, mask = cv2.LUT(saliency[box], values), mask[box]
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    blurred = _box(mask, REACH)
    hits = inside - _missed(1 - stretched[blurred], mask[blurred], distance[blurred])
    # A false alarm counts twice, less a discount that fades with distance and is whole inside.
    false_alarms = 2 * mass_outside - (_discounted(stretched, distance) - mass_inside)
    return float(2 * hits / (inside + hits + false_alarms))


def _box(region: np.ndarray, margin: int) -> Window:
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    return (
        slice(max(top - margin, 0), top + height + margin),
        slice(max(left - margin, 0), left + width + margin),
    )


def _discounted(stretched: np.ndarray, distance: np.ndarray) -> float:
    # The cap keeps the exponential clear of subnormal numbers, which are slow.
    weight: np.ndarray = cv2.threshold(distance, 2 * FAR, 0, cv2.THRESH_TRUNC)[1]
    weight *= -math.log(2) / HALVING_DISTANCE
    np.exp(weight, out=weight)
    weight *= stretched
    return float(weight.sum(dtype=np.float64))


def _missed(error: np.ndarray, mask: np.ndarray, distance: np.ndarray) -> float:
    """The error inside the mask, where a pixel is forgiven down to its neighbourhood's error."""
    _spread_outwards(error, mask, distance)
    blurred = cv2.sepFilter2D(error, -1, GAUSSIAN, GAUSSIAN, borderType=cv2.BORDER_CONSTANT)
    return float(np.minimum(error, blurred, out=blurred).sum(where=mask, dtype=np.float64))


def _spread_outwards(error: np.ndarray, mask: np.ndarray, distance: np.ndarray) -> None:
    """Give outside pixels the error of the nearest inside one, as far as the blur can see."""
    width = mask.shape[1]
    targets = np.flatnonzero((distance < math.sqrt(len(OFFSETS) - 0.5)) & ~mask)
    rows, columns = np.divmod(targets, width)
    squared = np.rint(distance[rows, columns] ** 2).astype(np.intp)
    stride = width + 2 * SEARCH
    probes = (OFFSETS @ (stride, 1)).take(squared, axis=0)
    probes += ((rows + SEARCH) * stride + columns + SEARCH)[:, None]
    nearest = np.pad(mask, SEARCH).take(probes).argmax(axis=1)
    error.put(targets, error.take(targets + (OFFSETS @ (width, 1))[squared, nearest]))
