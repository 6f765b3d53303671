"""Per-pixel texture descriptors."""

from functools import cache

import cv2
import numpy as np

_AROUND = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))


def local_binary_patterns(grey: np.ndarray) -> np.ndarray:
    """Bit i is set where neighbour i, clockwise from the top left, is brighter than the pixel."""
    height, width = grey.shape
    padded = np.pad(grey, 1, mode="edge")
    codes = np.zeros((height, width), np.uint8)
    for bit, (y, x) in enumerate(_AROUND):
        codes += (padded[y : y + height, x : x + width] > grey) * np.uint8(1 << bit)
    return codes


def leung_malik_responses(grey: np.ndarray) -> np.ndarray:
    """Absolute responses to the 15 filters that DRFI uses, as (H, W, 15)."""
    scaled = grey.astype(np.float32) / 255
    return np.abs(np.dstack([cv2.filter2D(scaled, -1, kernel) for kernel in _filter_bank()]))


@cache
def _filter_bank() -> list[np.ndarray]:
    """Leung and Malik's at one scale: edges and bars at six angles, a Gaussian, two Laplacians."""
    y, x = np.mgrid[-9:10, -9:10]
    sigma = np.sqrt(2)
    kernels = []
    for angle in np.arange(6) * np.pi / 6:
        along = (x * np.cos(angle) - y * np.sin(angle)) / (3 * sigma)
        across = (x * np.sin(angle) + y * np.cos(angle)) / sigma
        envelope = np.exp(-(along**2 + across**2) / 2)
        kernels += [across * envelope, (across**2 - 1) * envelope]
    near, far = ((x**2 + y**2) / scale**2 for scale in (sigma, 3 * sigma))
    kernels += [np.exp(-near / 2), (near - 2) * np.exp(-near / 2), (far - 2) * np.exp(-far / 2)]
    centred = [kernel - kernel.mean() for kernel in kernels]
    return [(kernel / np.abs(kernel).sum()).astype(np.float32) for kernel in centred]
