"""SAD, MSE and gradient error against a true matte (Rhemann et al., CVPR 2009)."""

import cv2
import numpy as np
from numba import njit

SIGMA, REACH = 1.4, 4
_STEPS = np.arange(-REACH, REACH + 1)
_BELL = np.exp(-(_STEPS**2) / (2 * SIGMA**2))
# The two halves of a Gaussian's derivative, from its centre on. As a whole it has unit norm.
_SMOOTH, _SLOPE = (
    (taps / np.linalg.norm(taps))[REACH:].astype(np.float32) for taps in (_BELL, _STEPS * _BELL)
)


def matting_errors(
    saliency: np.ndarray, matte: np.ndarray, ignored: np.ndarray | None = None
) -> dict[str, float]:
    """From two uint8 arrays as they were saved. The sums are in thousands, as papers give them."""
    known = None if ignored is None else (~ignored).view(np.uint8)
    counted = saliency.size if known is None else np.count_nonzero(known)
    weights = np.ones((1, matte.shape[1]), np.uint8) if known is None else known
    return {
        "sad": cv2.norm(saliency, matte, cv2.NORM_L1, known) / 255 / 1000,
        "mse": cv2.norm(saliency, matte, cv2.NORM_L2SQR, known) / 255**2 / counted,
        "gradient_error": _gradient_error(saliency, matte, weights) / 255**2 / 1000,
    }


@njit(cache=True, nogil=True, fastmath=True)
def _gradient_error(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> float:
    """`weights` has a row for each row, or one for all."""
    height, width = first.shape
    smooth, slope = np.empty(width + 2 * REACH, np.float32), np.empty(width + 2 * REACH, np.float32)
    ours, theirs = np.empty(width, np.float32), np.empty(width, np.float32)
    total = 0.0
    for y in range(height):
        _steepness(first, y, smooth, slope, ours)
        _steepness(second, y, smooth, slope, theirs)
        weight, part = weights[y % len(weights)], np.float32(0)
        for x in range(width):
            step = ours[x] - theirs[x]
            part += step * step * np.float32(weight[x])
        total += float(part)
    return total


@njit(cache=True, nogil=True, fastmath=True)
def _steepness(
    image: np.ndarray, y: int, smooth: np.ndarray, slope: np.ndarray, out: np.ndarray
) -> None:
    """The length of the gradient along one row. The frame's pixels go on beyond it."""
    last, width = len(image) - 1, len(out)
    # The rows are named, since a loop over them would keep the compiler from using vectors.
    row = image[y]
    up1, up2 = image[max(y - 1, 0)], image[max(y - 2, 0)]
    up3, up4 = image[max(y - 3, 0)], image[max(y - 4, 0)]
    down1, down2 = image[min(y + 1, last)], image[min(y + 2, last)]
    down3, down4 = image[min(y + 3, last)], image[min(y + 4, last)]
    for x in range(width):
        above = np.float32(up1[x]), np.float32(up2[x]), np.float32(up3[x]), np.float32(up4[x])
        below = (
            np.float32(down1[x]),
            np.float32(down2[x]),
            np.float32(down3[x]),
            np.float32(down4[x]),
        )
        smooth[x + REACH] = _even(np.float32(row[x]), above, below)
        slope[x + REACH] = _odd(above, below)
    for x in range(REACH):
        smooth[x], smooth[width + REACH + x] = smooth[REACH], smooth[width + REACH - 1]
        slope[x], slope[width + REACH + x] = slope[REACH], slope[width + REACH - 1]
    for x in range(width):
        across = _odd(
            (smooth[x + 3], smooth[x + 2], smooth[x + 1], smooth[x]),
            (smooth[x + 5], smooth[x + 6], smooth[x + 7], smooth[x + 8]),
        )
        down = _even(
            slope[x + 4],
            (slope[x + 3], slope[x + 2], slope[x + 1], slope[x]),
            (slope[x + 5], slope[x + 6], slope[x + 7], slope[x + 8]),
        )
        out[x] = np.sqrt(across * across + down * down)


@njit(cache=True, fastmath=True)
def _even(centre: np.float32, before: tuple, after: tuple) -> np.float32:
    near = _SMOOTH[1] * (after[0] + before[0]) + _SMOOTH[2] * (after[1] + before[1])
    far = _SMOOTH[3] * (after[2] + before[2]) + _SMOOTH[4] * (after[3] + before[3])
    return _SMOOTH[0] * centre + near + far


@njit(cache=True, fastmath=True)
def _odd(before: tuple, after: tuple) -> np.float32:
    near = _SLOPE[1] * (after[0] - before[0]) + _SLOPE[2] * (after[1] - before[1])
    return near + _SLOPE[3] * (after[2] - before[2]) + _SLOPE[4] * (after[3] - before[3])
