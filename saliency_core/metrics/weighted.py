"""Weighted F (Margolin et al., CVPR 2014)."""

import math

import cv2
import numpy as np

REACH = 3
GAUSSIAN = cv2.getGaussianKernel(2 * REACH + 1, 5, cv2.CV_32F)
HALVING_DISTANCE = 5
SEARCH = math.floor(REACH * math.sqrt(2))
# Nearest first; between equals, leftmost and then topmost, as SciPy's distance transform picks.
OFFSETS = sorted(
    (dy * dy + dx * dx, dx, dy)
    for dy in range(-SEARCH, SEARCH + 1)
    for dx in range(-SEARCH, SEARCH + 1)
    if 0 < dy * dy + dx * dx <= 2 * REACH * REACH
)


def weighted_f(saliency: np.ndarray, mask: np.ndarray, values: np.ndarray) -> float:
    """`values` gives each grey level of the map its value from 0 to 1."""
    inside = np.count_nonzero(mask)
    if not inside:
        return 0.0
    stretched = cv2.LUT(saliency, values.astype(np.float32))
    hits = inside - _missed(stretched, mask)
    if hits <= 0:
        return 0.0
    return 2 * hits / (inside + hits + _false_alarms(stretched, mask))


def _false_alarms(stretched: np.ndarray, mask: np.ndarray) -> float:
    """The map's mass outside the mask, counted up to twice as it lies farther away."""
    outside = (~mask).view(np.uint8)
    weight = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    # The cap keeps the exponential clear of subnormal numbers, which are slow.
    cv2.threshold(weight, 40 * HALVING_DISTANCE, 0, cv2.THRESH_TRUNC, weight)
    weight *= -math.log(2) / HALVING_DISTANCE
    np.subtract(2, np.exp(weight, out=weight), out=weight)
    weight *= stretched
    return float(weight.sum(where=outside.view(bool), dtype=np.float64))


def _missed(stretched: np.ndarray, mask: np.ndarray) -> float:
    """The error inside the mask, where a pixel is forgiven down to its neighbourhood's error."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[
        max(top - REACH, 0) : top + height + REACH, max(left - REACH, 0) : left + width + REACH
    ]
    inside, error = mask[box], 1 - stretched[box]
    _spread_outwards(error, inside)
    blurred = cv2.sepFilter2D(error, -1, GAUSSIAN, GAUSSIAN, borderType=cv2.BORDER_CONSTANT)
    return float(np.minimum(error, blurred).sum(where=inside, dtype=np.float64))


def _spread_outwards(error: np.ndarray, inside: np.ndarray) -> None:
    """Give outside pixels the error of the nearest inside one, as far as the blur can see."""
    reached = cv2.dilate(inside.view(np.uint8), np.ones((2 * REACH + 1,) * 2, np.uint8))
    targets = np.flatnonzero(reached.view(bool) & ~inside)
    width = inside.shape[1]
    padded, stride = np.pad(inside, SEARCH).ravel(), width + 2 * SEARCH
    probes = (targets // width + SEARCH) * stride + targets % width + SEARCH
    flat = error.ravel()
    for _, dx, dy in OFFSETS:
        found = padded.take(probes + (dy * stride + dx))
        done, left = targets.compress(found), np.flatnonzero(~found)
        flat[done] = flat.take(done + (dy * width + dx))
        probes, targets = probes.take(left), targets.take(left)
