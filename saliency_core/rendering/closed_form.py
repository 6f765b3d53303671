"""Closed-form matting (Levin, Lischinski and Weiss, 2008), with a guess for each unknown pixel."""

import numpy as np
from numba import njit

RIDGE = 3e-5
"""For colours from 0 to 1. A larger one gives a smoother matte."""


def solve(
    pixels: np.ndarray,
    alpha: np.ndarray,
    unknown: np.ndarray,
    guess: np.ndarray,
    weight: float,
    steps: int = 60,
) -> np.ndarray:
    """The unknown pixels' alpha that is most nearly linear in colour in every 3×3 window.

    It minimises αᵀLα + weight·|α - guess|². `alpha` holds the known pixels, and where the others
    start. `guess` and the result are in the order of `alpha[unknown]`.
    """
    ys, xs = np.nonzero(unknown)
    index = np.full(unknown.shape, -1, np.int32)
    index[ys, xs] = np.arange(len(ys))
    rows = _laplacian(np.ascontiguousarray(pixels), index, len(ys))
    rows[:, 2, 2] += weight
    padded, wanted = np.pad(alpha.astype(np.float32), 2), (weight * guess).astype(np.float32)
    return _conjugate_gradients(rows, ys, xs, padded, wanted, steps)


@njit(cache=True, nogil=True)
def _laplacian(pixels: np.ndarray, index: np.ndarray, count: int) -> np.ndarray:
    """The row of L of each unknown pixel, as weights on the 5×5 pixels around it."""
    rows, colours = np.zeros((count, 5, 5), np.float32), np.empty((3, 9))
    for top in range(index.shape[0] - 2):
        for left in range(index.shape[1] - 2):
            if index[top : top + 3, left : left + 3].max() < 0:
                continue
            for i in range(9):
                for c in range(3):
                    colours[c, i] = pixels[top + i // 3, left + i % 3, c] / 255
            _whiten(colours)
            r, g, b = colours[0], colours[1], colours[2]
            for i in range(9):
                row = index[top + i // 3, left + i % 3]
                if row >= 0:
                    for j in range(9):
                        affinity = 1 / 9 + r[i] * r[j] + g[i] * g[j] + b[i] * b[j]
                        rows[row, 2 + j // 3 - i // 3, 2 + j % 3 - i % 3] += (i == j) - affinity
    return rows


@njit(cache=True, nogil=True)
def _whiten(colours: np.ndarray) -> None:
    """In place, from C to W with WᵀW = Cᵀ(CCᵀ + ridge)⁻¹C for the centred C, by Cholesky."""
    r, g, b = colours[0], colours[1], colours[2]
    r -= r.mean()
    g -= g.mean()
    b -= b.mean()
    rr, gg, bb = _dot(r, r) + RIDGE, _dot(g, g) + RIDGE, _dot(b, b) + RIDGE
    first = np.sqrt(rr)
    gr, br = _dot(g, r) / first, _dot(b, r) / first
    second = np.sqrt(gg - gr * gr)
    bg = (_dot(b, g) - br * gr) / second
    third = np.sqrt(bb - br * br - bg * bg)
    for i in range(9):
        r[i] /= first
        g[i] = (g[i] - gr * r[i]) / second
        b[i] = (b[i] - br * r[i] - bg * g[i]) / third


@njit(cache=True, nogil=True)
def _conjugate_gradients(
    rows: np.ndarray,
    ys: np.ndarray,
    xs: np.ndarray,
    padded: np.ndarray,
    wanted: np.ndarray,
    steps: int,
) -> np.ndarray:
    """Preconditioned by the diagonal. SciPy's would round differently with BLAS's threads."""
    found = np.array([padded[ys[i] + 2, xs[i] + 2] for i in range(len(ys))])
    residual, diagonal = wanted - _times(rows, ys, xs, padded), rows[:, 2, 2].copy()
    direction, spread = residual / diagonal, np.zeros_like(padded)
    size = _dot(residual, direction)
    for _ in range(steps):
        if size < 1e-12:
            break
        for i in range(len(ys)):
            spread[ys[i] + 2, xs[i] + 2] = direction[i]
        change = _times(rows, ys, xs, spread)
        length = np.float32(size / _dot(direction, change))
        found += length * direction
        residual -= length * change
        scaled, before = residual / diagonal, size
        size = _dot(residual, scaled)
        direction = scaled + np.float32(size / before) * direction
    return found


@njit(cache=True, nogil=True, fastmath=True)
def _times(rows: np.ndarray, ys: np.ndarray, xs: np.ndarray, padded: np.ndarray) -> np.ndarray:
    out = np.empty(len(ys), np.float32)
    for i in range(len(ys)):
        top, left, total = np.uint64(ys[i]), np.uint64(xs[i]), np.float32(0)
        for y in range(5):
            for x in range(5):
                total += rows[i, y, x] * padded[top + np.uint64(y), left + np.uint64(x)]
        out[i] = total
    return out


@njit(cache=True, nogil=True)
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total
