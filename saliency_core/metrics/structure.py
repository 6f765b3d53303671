"""S-measure (Fan et al., ICCV 2017), from histograms of the four parts around the mask's centre."""

import math

import cv2
import numpy as np

from saliency_core.metrics.levels import LEVELS, Stretch

# OpenCV counts in float32, which is exact up to here.
EXACT_COUNT = 2**24


def quadrant_histograms(
    saliency: np.ndarray, mask: np.ndarray, ignored: np.ndarray | None = None
) -> np.ndarray:
    """Counts of levels, shaped (4 quadrants, outside or inside the mask, 256)."""
    inside = mask.view(np.uint8)
    row, column = (
        _cut(cv2.reduce(inside, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()) for axis in (1, 0)
    )
    if ignored is not None:
        inside = np.where(ignored, np.uint8(2), inside)  # beyond the histograms' range
    return np.stack(
        [
            _histograms(saliency[rows, columns], inside[rows, columns])
            for rows in (slice(row), slice(row, None))
            for columns in (slice(column), slice(column, None))
        ]
    )


def s_measure(quadrants: np.ndarray, stretch: Stretch) -> float:
    outside, inside = quadrants.sum(axis=0)
    size, values = quadrants.sum(), stretch.values
    if not inside.any():
        return float(1 - (outside * values).sum() / size)
    if not outside.any():
        return float((inside * values).sum() / size)
    objects = _weighted_evenness(inside, values) + _weighted_evenness(outside, 1 - values)
    regions = sum(part.sum() * _similarity(part, stretch) for part in quadrants if part.any())
    return max(0.0, float((objects + regions) / (2 * size)))


def _cut(profile: np.ndarray) -> int:
    """The index just past the centre of mass."""
    return round(int(profile @ np.arange(len(profile))) / max(int(profile.sum()), 1)) + 1


def _histograms(saliency: np.ndarray, inside: np.ndarray) -> np.ndarray:
    counts = np.zeros((2, LEVELS), np.int64)
    if saliency.size:
        band = max(1, EXACT_COUNT // saliency.shape[1])
        for top in range(0, len(saliency), band):
            planes = [inside[top : top + band], saliency[top : top + band]]
            counts += cv2.calcHist(planes, [0, 1], None, [2, LEVELS], [0, 2, 0, LEVELS]).astype(int)
    return counts


def _weighted_evenness(counts: np.ndarray, values: np.ndarray) -> float:
    """How bright and even some pixels are, times their number."""
    size = counts.sum()
    mean = (counts * values).sum() / size
    deviation = math.sqrt((counts * (values - mean) ** 2).sum() / max(size - 1, 1))
    return size * 2 * mean / (mean**2 + 1 + deviation)


def _similarity(counts: np.ndarray, stretch: Stretch) -> float:
    """SSIM of one quadrant, in whole numbers: it jumps from 0 to 1 where both sides are flat."""
    steps, both = stretch.steps, counts.sum(axis=0)
    size, x, xx = int(both.sum()), int(both @ steps), int(both @ steps**2)
    y = int(counts[1].sum()) * stretch.span
    xy = int(counts[1] @ steps) * stretch.span
    agreement = 4 * x * y * (size * xy - x * y)
    scale = (x * x + y * y) * (size * xx - x * x + size * y * stretch.span - y * y)
    return agreement / scale if scale else 1.0
