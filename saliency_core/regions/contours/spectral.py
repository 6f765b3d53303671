"""gPb's global term: the gradients of the eigenvectors of a graph cut by local contours.

The eigenvectors are solved on every third pixel each way. Every pixel then takes the mean of the
grid points near it, weighted by the same affinity, so that the vectors still step at the contours.
"""

from itertools import product

import cv2
import numpy as np
from numba import njit
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from saliency_core.regions.contours.half_discs import NORMALS

VECTOR_COUNT = 16
STRIDE = 3
AFFINITY_SCALE = 0.1
_OFFSETS = list(product(range(-STRIDE, STRIDE + 1), repeat=2))
# A quadratic B-spline keeps a slope straight. A plain mean would print the grid on it as ridges.
_SPLINE = np.array([1, 3, 6, 7, 6, 3, 1], np.float32)
_DENSE_UP_TO = 200
_SHIFT = 1e-7


def spectral_gradient(contours: np.ndarray) -> np.ndarray:
    """sPb as (8, H, W), from an (H, W) map of thin contours."""
    height, width = contours.shape
    affinity = grid_affinity(contours)
    on_grid = np.arange(contours.size).reshape(height, width)[::STRIDE, ::STRIDE].ravel()
    graph = _as_matrix(affinity, contours.shape)[on_grid].astype(np.float64)
    values, vectors = smallest_eigenvectors((graph + graph.T) / 2, VECTOR_COUNT)
    # Each vector spans 0 to 1 before it is weighted, as in the authors' program.
    vectors = (vectors / np.ptp(vectors, axis=0) / np.sqrt(values)).astype(np.float32)
    spread = _as_matrix(affinity * np.outer(_SPLINE, _SPLINE).ravel(), contours.shape)
    at_pixels = (spread @ vectors) / spread.sum(axis=1)[:, None]

    offsets = np.arange(-3, 4, dtype=np.float32)
    bell = np.exp(-(offsets**2) / 2)
    blur, slope = bell / bell.sum(), offsets * bell / np.abs(offsets * bell).sum()
    normals = np.column_stack([np.cos(NORMALS), np.sin(NORMALS)]).astype(np.float32)
    gradient = np.zeros((len(NORMALS), height * width), np.float32)
    for vector in np.ascontiguousarray(at_pixels.T).reshape(-1, height, width):
        along_x = cv2.sepFilter2D(vector, -1, slope, blur, borderType=cv2.BORDER_REFLECT)
        along_y = cv2.sepFilter2D(vector, -1, blur, slope, borderType=cv2.BORDER_REFLECT)
        _add_steered(gradient, along_x.ravel(), along_y.ravel(), normals)
    return gradient.reshape(-1, height, width)


def grid_affinity(contours: np.ndarray) -> np.ndarray:
    """Grid points × the 7×7 pixels around each: exp(-c / ρ), and 0 outside the frame.

    c is the intervening contour: the strongest on the line from the grid point to the pixel.
    """
    openness = np.pad(np.exp(-contours / AFFINITY_SCALE).astype(np.float32), STRIDE)
    lines = ([_at_grid(openness, *step) for step in _line(*end)] for end in _OFFSETS)
    return np.column_stack([np.min(line, axis=0).ravel() for line in lines])


def smallest_eigenvectors(graph: sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` solutions of (D - W) v = λ D v, in rising order, after the constant one."""
    size = graph.shape[0]
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    laplacian = sparse.eye_array(size) - scale @ graph @ scale
    if size <= _DENSE_UP_TO:
        values, vectors = linalg.eigh(laplacian.toarray())
    else:
        # The matrix is positive definite: without pivoting, a symmetric ordering keeps it sparse.
        shifted = (laplacian + _SHIFT * sparse.eye_array(size)).tocsc()
        factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
        values, vectors = eigsh(
            laplacian,
            count + 1,
            sigma=-_SHIFT,
            OPinv=LinearOperator(shifted.shape, factors.solve, dtype=np.float64),
            v0=np.random.default_rng(0).standard_normal(size),
            tol=1e-4,
        )
    wanted = np.argsort(values)[1 : count + 1]
    return values[wanted], scale @ vectors[:, wanted]


def _as_matrix(weights: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    """From the layout of `grid_affinity` to pixels × grid points."""
    size = shape[0] * shape[1]
    pixels = np.pad(np.arange(size, dtype=np.int32).reshape(shape), STRIDE)
    ends = np.column_stack([_at_grid(pixels, *end).ravel() for end in _OFFSETS])
    in_frame = weights > 0
    starts = np.concatenate([[0], np.cumsum(in_frame.sum(axis=1))]).astype(np.int32)
    return sparse.csc_array((weights[in_frame], ends[in_frame], starts), (size, len(ends))).tocsr()


def _at_grid(padded: np.ndarray, down: int, right: int) -> np.ndarray:
    """What lies at this offset from each grid point, in a picture padded by STRIDE."""
    height, width = (side - 2 * STRIDE for side in padded.shape)
    return padded[STRIDE + down :, STRIDE + right :][:height:STRIDE, :width:STRIDE]


def _line(down: int, right: int) -> list[tuple[int, int]]:
    """The pixels from (0, 0) to an offset, joined by their sides so as to miss no diagonal."""
    length = abs(down) + abs(right)
    rows = [round(step * abs(down) / max(length, 1)) for step in range(length + 1)]
    return [(y * np.sign(down), (step - y) * np.sign(right)) for step, y in enumerate(rows)]


@njit(cache=True, nogil=True)
def _add_steered(
    gradient: np.ndarray, along_x: np.ndarray, along_y: np.ndarray, normals: np.ndarray
) -> None:
    for orientation in range(len(normals)):
        out, cosine, sine = gradient[orientation], normals[orientation, 0], normals[orientation, 1]
        for pixel in range(len(out)):
            out[pixel] += abs(cosine * along_x[pixel] + sine * along_y[pixel])
