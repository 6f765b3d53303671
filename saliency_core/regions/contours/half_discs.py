"""gPb's oriented gradient: how much the histograms of a disc's two halves differ."""

from functools import cache

import cv2
import numpy as np
from numba import njit

ORIENTATIONS = 8
NORMALS = np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS
"""The direction across a contour for each orientation, turning from +x (right) to +y (down)."""

PIXEL_MASS = 255
"""What one pixel adds to a histogram, over all its bins. Whole numbers keep the sums exact."""


def histogram_planes(labels: np.ndarray, bins: int, spread: float = 0) -> np.ndarray:
    """Each pixel's own histogram as (B, H, W) uint8, without the bins that stay empty.

    `spread` is the σ, in bins, with which a uint8 label spills into the bins beside it.
    """
    gaps = np.arange(bins)[:, None] - np.arange(bins)
    shares = np.exp(-((gaps / spread) ** 2) / 2) if spread else np.eye(bins)
    table = np.zeros((bins, 256), np.uint8)
    table[:, :bins] = np.rint(PIXEL_MASS * shares / shares.sum(axis=0))
    present = np.flatnonzero(np.bincount(labels.ravel()))
    return np.stack([cv2.LUT(labels, row) for row in table if row[present].any()])


def half_disc_gradient(planes: np.ndarray, radius: int) -> np.ndarray:
    """The χ² distance, 0 to 1, between the halves of the disc at each pixel, as (8, H, W).

    The picture is mirrored at its frame. Sums are 16-bit, which allows a radius of up to 8.
    """
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    inside = (x**2 + y**2 <= radius**2) & ((x != 0) | (y != 0))
    # Wedges o..o+7 lie on the side to which normal o points.
    wedge = np.floor((np.arctan2(y, x) / np.pi + 0.5) * ORIENTATIONS + 1e-9) % (2 * ORIENTATIONS)
    cells = np.column_stack([y[inside] + radius, x[inside] + radius, wedge[inside]])
    padded = np.pad(planes, ((0, 0), (radius, radius), (radius, radius)), "symmetric")
    distances = _chi_squared(padded, cells.astype(np.int64), radius)
    return distances / np.float32(len(cells) * PIXEL_MASS)


def sharpened(gradient: np.ndarray, radius: int) -> np.ndarray:
    """Savitzky-Golay filtering: a parabola fitted across the contour joins its double peaks."""
    kernels = _parabola_kernels(radius)
    fits = [
        cv2.filter2D(plane, -1, kernel, borderType=cv2.BORDER_REFLECT)
        for plane, kernel in zip(gradient, kernels, strict=True)
    ]
    return np.maximum(np.stack(fits), 0)


def turned_grid(reach: int, normal: float) -> tuple[np.ndarray, np.ndarray]:
    """A square kernel's coordinates across and along a contour with this normal."""
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    return x * np.cos(normal) + y * np.sin(normal), y * np.cos(normal) - x * np.sin(normal)


@cache
def _parabola_kernels(radius: int) -> list[np.ndarray]:
    kernels = []
    for normal in NORMALS:
        across, along = turned_grid(radius, normal)
        inside = (across / radius) ** 2 + (along / max(radius / 4, 1.5)) ** 2 <= 1 + 1e-9
        kernel = np.zeros(inside.shape, np.float32)
        kernel[inside] = np.linalg.pinv(np.vander(across[inside], 3))[-1]
        kernels.append(kernel)
    return kernels


@njit(cache=True, nogil=True, error_model="numpy")
def _chi_squared(padded: np.ndarray, cells: np.ndarray, radius: int) -> np.ndarray:
    """Every inner loop runs along a row of one bin, so that it compiles to vector code."""
    height, width = padded.shape[1] - 2 * radius, padded.shape[2] - 2 * radius
    distances = np.zeros((ORIENTATIONS, height, width), np.float32)
    # The first eight rows hold a wedge less the wedge opposite.
    sums = np.empty((ORIENTATIONS + 2, width), np.int16)
    whole, difference = sums[ORIENTATIONS], sums[ORIENTATIONS + 1]
    inverse = np.empty(width, np.float32)
    for y in range(height):
        for plane in range(len(padded)):
            sums[:] = 0
            for cell in range(len(cells)):
                wedge = cells[cell, 2]
                if wedge >= ORIENTATIONS:
                    continue
                row, column = cells[cell, 0], cells[cell, 1]
                near = padded[plane, y + row, column:]
                far = padded[plane, y + 2 * radius - row, 2 * radius - column :]
                excess = sums[wedge]
                for x in range(width):
                    excess[x] += np.int16(near[x]) - np.int16(far[x])
                    whole[x] += np.int16(near[x]) + np.int16(far[x])
            for x in range(width):
                inverse[x] = np.float32(1) / max(np.float32(whole[x]), np.float32(1))
            for wedge in range(ORIENTATIONS):
                excess = sums[wedge]
                for x in range(width):
                    difference[x] += excess[x]
            for orientation in range(ORIENTATIONS):
                excess, out = sums[orientation], distances[orientation, y]
                for x in range(width):
                    gap = np.float32(difference[x])
                    out[x] += gap * gap * inverse[x]
                    difference[x] -= 2 * excess[x]
    return distances
