"""Boundary F: how much of two outlines lies close to the other."""

import math

import cv2
import numpy as np

TOLERANCE_OF_DIAGONAL = 0.008
CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def boundary_f(chosen: np.ndarray, mask: np.ndarray, ignored: np.ndarray | None = None) -> float:
    radius = math.ceil(TOLERANCE_OF_DIAGONAL * math.hypot(*mask.shape))
    width = mask.shape[1]
    # Rows are laid end to end with a gap, so that a search along one never reaches the next.
    stride = width + radius
    outlines = map(_outline, (chosen, mask)) if ignored is None else _across(ignored, chosen, mask)
    ours, theirs = (points + points // width * radius for points in outlines)
    if not (len(ours) and len(theirs)):
        return float(np.array_equal(chosen, mask))
    precision = _share_near(ours, theirs, radius, stride)
    recall = _share_near(theirs, ours, radius, stride)
    return 2 * precision * recall / (precision + recall) if precision else 0.0


def _outline(region: np.ndarray) -> np.ndarray:
    """Flat indices of the region's pixels with a side on the background. The frame is no edge."""
    return np.flatnonzero(region & ~cv2.erode(region.view(np.uint8), CROSS).view(bool))


def _across(ignored: np.ndarray, *regions: np.ndarray) -> list[np.ndarray]:
    """Outlines when counted pixels are neighbours across the ignored ones between them.

    A void band often hides the whole true outline, so dropping what touches it would leave none.
    """
    from scipy.ndimage import distance_transform_edt

    indices = distance_transform_edt(ignored, return_distances=False, return_indices=True)
    nearest = np.ravel_multi_index(tuple(indices), ignored.shape)
    return [np.unique(nearest.take(_outline(region.take(nearest)))) for region in regions]


def _share_near(points: np.ndarray, others: np.ndarray, radius: int, stride: int) -> float:
    """The share of `points` within `radius` of one of `others`, searching a disc row by row."""
    others = np.append(others, np.iinfo(np.int64).max)
    far = points
    for dy in sorted(range(-radius, radius + 1), key=abs):
        reach, centres = math.isqrt(radius * radius - dy * dy), far + dy * stride
        far = far[others[np.searchsorted(others, centres - reach)] > centres + reach]
    return 1 - len(far) / len(points)
