"""Finding the same photo in two datasets, however it was saved.

A fingerprint is the low frequencies of a grey thumbnail, each weighted by its frequency. Without
that weight any two photos with sky above ground, or an object in the middle, look alike.
"""

import cv2
import numpy as np

THUMBNAIL, FREQUENCIES = 32, 16
SAME_PHOTO = 0.9
"""In DUTS, a copy at a quarter of the size and JPEG quality 30 scores 0.98 or more."""

_DOWN, _ACROSS = np.indices((FREQUENCIES, FREQUENCIES)).reshape(2, -1)
_WEIGHTS = np.hypot(_DOWN, _ACROSS).astype(np.float32)
_MIRROR = np.where(_ACROSS % 2, -1, 1).astype(np.float32)
_BLOCK = 2048


def fingerprint(pixels: np.ndarray) -> np.ndarray:
    """A unit vector for an RGB photo, or zeros for one of a single colour."""
    grey: np.ndarray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    # OpenCV averages areas only when it shrinks both sides, so take one side at a time.
    for size in ((THUMBNAIL, len(grey)), (THUMBNAIL, THUMBNAIL)):
        grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
    weighted = cv2.dct(grey)[_DOWN, _ACROSS] * _WEIGHTS
    length = np.linalg.norm(weighted)
    return weighted / length if length > 1 else np.zeros_like(weighted)


def find_copies(candidates: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each candidate fingerprint, the row of `known` that it copies or mirrors, or -1."""
    found = np.full(len(candidates), -1)
    likeness = np.full(len(candidates), SAME_PHOTO, np.float32)
    for start in range(0, len(known), _BLOCK):
        block = known[start : start + _BLOCK].T
        cosines = np.maximum(candidates @ block, (candidates * _MIRROR) @ block)
        closest = cosines.max(axis=1)
        found = np.where(closest > likeness, start + cosines.argmax(axis=1), found)
        likeness = np.maximum(likeness, closest)
    return found
