"""Between a photo's own size and the bounded size that the methods work at."""

import math

import cv2
import numpy as np
from numba import njit

from saliency_core.inputs.strips import LazyRows


def shrink(pixels: np.ndarray, area: int) -> np.ndarray:
    """The photo with at most about `area` pixels, in its own aspect ratio. Never enlarges."""
    height, width = pixels.shape[:2]
    scale = math.sqrt(area / (height * width))
    if scale >= 1:
        return pixels
    rows = min(area, max(1, round(height * scale)))
    columns = min(area, max(1, round(width * scale)))
    return resize(pixels, rows, columns)


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Average along an axis that shrinks, and interpolate along one that grows."""
    shrunk = (min(width, image.shape[1]), min(height, image.shape[0]))
    image = cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def guided_rows(
    saliency: np.ndarray,
    working_pixels: np.ndarray,
    pixels: np.ndarray,
    radius: int = 2,
    smoothing: float = 1e-3,
) -> LazyRows:
    """A working-size map at the photo's size, with its edges where the photo's are.

    The fast guided filter (He and Sun, 2015): within each window the map is fitted as a linear
    function of colour, and the fit, not the map, is enlarged and applied to the photo.
    """
    window = (2 * radius + 1, 2 * radius + 1)
    moments = cv2.blur(colour_moments(saliency.astype(np.float32), working_pixels), window)
    fit = cv2.blur(fit_lines(moments, np.float32(smoothing)), window)
    pixels = np.ascontiguousarray(pixels)
    return LazyRows(pixels.shape[:2], lambda rows: apply_fit(fit, pixels, rows.start, rows.stop))


@njit(cache=True, nogil=True)
def colour_moments(saliency: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Each pixel's colour, its map, their three products, and the six of colour with colour."""
    height, width = saliency.shape
    out = np.empty((height, width, 13), np.float32)
    unit = np.float32(1 / 255)
    for y in range(height):
        for x in range(width):
            r, g, b = pixels[y, x, 0] * unit, pixels[y, x, 1] * unit, pixels[y, x, 2] * unit
            s = saliency[y, x]
            products = (r, g, b, s, r * s, g * s, b * s, r * r, r * g, r * b, g * g, g * b, b * b)
            for channel in range(13):
                out[y, x, channel] = products[channel]
    return out


@njit(cache=True, nogil=True, error_model="numpy")
def fit_lines(moments: np.ndarray, smoothing: np.float32) -> np.ndarray:
    """Ridge regression of the map on colour in each window, by the 3×3 adjugate."""
    height, width, _ = moments.shape
    out = np.empty((height, width, 4), np.float32)
    for y in range(height):
        for x in range(width):
            m = moments[y, x]
            r, g, b, s = np.float64(m[0]), np.float64(m[1]), np.float64(m[2]), np.float64(m[3])
            rs, gs, bs = m[4] - r * s, m[5] - g * s, m[6] - b * s
            rg, rb, gb = m[8] - r * g, m[9] - r * b, m[11] - g * b
            rr = m[7] - r * r + smoothing
            gg = m[10] - g * g + smoothing
            bb = m[12] - b * b + smoothing
            c_rr, c_rg, c_rb = gg * bb - gb * gb, gb * rb - rg * bb, rg * gb - gg * rb
            c_gg, c_gb, c_bb = rr * bb - rb * rb, rg * rb - rr * gb, rr * gg - rg * rg
            inverse = 1 / (rr * c_rr + rg * c_rg + rb * c_rb)
            slope_r = (c_rr * rs + c_rg * gs + c_rb * bs) * inverse
            slope_g = (c_rg * rs + c_gg * gs + c_gb * bs) * inverse
            slope_b = (c_rb * rs + c_gb * gs + c_bb * bs) * inverse
            out[y, x, 0], out[y, x, 1], out[y, x, 2] = slope_r, slope_g, slope_b
            out[y, x, 3] = s - slope_r * r - slope_g * g - slope_b * b
    return out


@njit(cache=True, nogil=True)
def apply_fit(fit: np.ndarray, pixels: np.ndarray, top: int, bottom: int) -> np.ndarray:
    """Interpolates row by row, so that the fit never exists at the photo's size."""
    height, width, _ = pixels.shape
    above, below, down = _neighbours(fit.shape[0], height)
    left, right, across = _neighbours(fit.shape[1], width)
    out = np.empty((bottom - top, width), np.float32)
    unit = np.float32(1 / 255)
    for y in range(top, bottom):
        row = fit[above[y]] + (fit[below[y]] - fit[above[y]]) * down[y]
        for x in range(width):
            i, j, t = left[x], right[x], across[x]
            value = row[i, 3] + (row[j, 3] - row[i, 3]) * t
            for c in range(3):
                value += (row[i, c] + (row[j, c] - row[i, c]) * t) * pixels[y, x, c] * unit
            out[y - top, x] = min(max(value, np.float32(0)), np.float32(1))
    return out


@njit(cache=True, nogil=True)
def _neighbours(small: int, large: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    before, after = np.empty(large, np.int64), np.empty(large, np.int64)
    share = np.empty(large, np.float32)
    for index in range(large):  # whole arrays at once are slow to compile
        position = min(max((index + 0.5) * small / large - 0.5, 0.0), small - 1.0)
        before[index] = int(position)
        after[index] = min(before[index] + 1, small - 1)
        share[index] = position - before[index]
    return before, after, share
