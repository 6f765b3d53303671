"""How well two outlines agree: boundary F, and Boundary IoU (Cheng et al., CVPR 2021)."""

import math

import cv2
import numpy as np
from numba import njit

TOLERANCE_OF_DIAGONAL = 0.008
BAND_OF_DIAGONAL = 0.02
CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def nearest_known(ignored: np.ndarray) -> np.ndarray:
    """For each pixel, the flat index of the nearest that is not ignored.

    Known pixels are neighbours across the ignored ones between them: a void band often hides the
    whole true outline, so dropping what touches it would leave none.
    """
    from scipy.ndimage import distance_transform_edt

    indices = distance_transform_edt(ignored, return_distances=False, return_indices=True)
    return np.ravel_multi_index(tuple(indices), ignored.shape)


def boundary_f(chosen: np.ndarray, mask: np.ndarray, nearest: np.ndarray | None = None) -> float:
    """With `nearest_known`, if the two regions were filled in by it."""
    radius = math.ceil(TOLERANCE_OF_DIAGONAL * math.hypot(*mask.shape))
    ours, theirs = _outline(chosen), _outline(mask)
    if nearest is not None:
        ours, theirs = np.unique(nearest.take(ours)), np.unique(nearest.take(theirs))
    if not (len(ours) and len(theirs)):
        return float(np.array_equal(chosen, mask))
    precision = _share_near(ours, theirs, radius, mask.shape[1])
    recall = _share_near(theirs, ours, radius, mask.shape[1])
    return 2 * precision * recall / (precision + recall) if precision else 0.0


def boundary_iou(chosen: np.ndarray, mask: np.ndarray, ignored: np.ndarray | None = None) -> float:
    """The IoU of the bands just inside two regions' outlines. The frame is an outline too."""
    width = max(1, round(BAND_OF_DIAGONAL * math.hypot(*mask.shape)))
    square = np.ones((2 * width + 1, 2 * width + 1), np.uint8)
    left, top, columns, rows = cv2.boundingRect((chosen | mask).view(np.uint8))
    if not rows:
        return 0.0
    box = np.s_[top : top + rows, left : left + columns]

    def band(region: np.ndarray) -> np.ndarray:
        core = cv2.erode(
            region[box].view(np.uint8), square, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
        )
        found = region[box] ^ core.view(bool)
        return found if ignored is None else found & ~ignored[box]

    ours, theirs = band(chosen), band(mask)
    return float(np.count_nonzero(ours & theirs) / max(1, int(np.count_nonzero(ours | theirs))))


def _outline(region: np.ndarray) -> np.ndarray:
    """Flat indices of the region's pixels with a side on the background. The frame is no edge."""
    return np.flatnonzero(region ^ cv2.erode(region.view(np.uint8), CROSS).view(bool))


@njit(cache=True, nogil=True)
def _share_near(points: np.ndarray, others: np.ndarray, radius: int, width: int) -> float:
    """The share of `points` within `radius` of one of `others`, searching a disc row by row."""
    # Rows are laid end to end with a gap, so that a search along one never reaches the next.
    far, others = points + points // width * radius, others + others // width * radius
    left = len(far)
    for step in range(2 * radius + 1):
        dy = (step + 1) // 2 * (1 if step % 2 else -1)
        reach, shift = int(math.sqrt(radius * radius - dy * dy)), dy * (width + radius)
        place = kept = 0
        for point in far[:left]:
            while place < len(others) and others[place] < point + shift - reach:
                place += 1
            if place == len(others) or others[place] > point + shift + reach:
                far[kept] = point
                kept += 1
        left = kept
    return 1 - left / len(points)
