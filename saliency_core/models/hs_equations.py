"""The cues and the inference of Hierarchical Saliency (Yan et al., CVPR 2013)."""

from collections.abc import Sequence

import numpy as np
from numba import njit


def local_contrast(
    colours: np.ndarray, centres: np.ndarray, areas: np.ndarray, variance: float
) -> np.ndarray:
    """Eq. 2, for regions with (n, 3) colours, (n, 2) centres and (n,) areas."""
    columns = np.vstack([colours.T, centres.T / np.sqrt(variance), areas])
    return _local_contrast(np.ascontiguousarray(columns, dtype=np.float32))


def infer(
    cues: Sequence[np.ndarray],
    parents: Sequence[np.ndarray],
    confidence: Sequence[float],
    consistency: Sequence[float],
) -> list[np.ndarray]:
    """The saliency of every region that minimises Eq. 5-7, layer by layer from the finest.

    `parents[l]` gives each region of layer l its region in layer l + 1. `confidence` is β for
    each layer, and `consistency` is λ between each layer and the next.
    """
    # With all below it minimised out, a node's energy is weight·s² - 2·pull·s + a constant.
    weights = [np.full(len(cue), float(beta)) for cue, beta in zip(cues, confidence, strict=True)]
    pulls = [beta * cue for cue, beta in zip(cues, confidence, strict=True)]
    for layer, (parent, link) in enumerate(zip(parents, consistency, strict=True)):
        passed = link / (weights[layer] + link)
        weights[layer + 1] += np.bincount(parent, passed * weights[layer])
        pulls[layer + 1] += np.bincount(parent, passed * pulls[layer])

    saliency = [pulls[-1] / weights[-1]]
    for layer in reversed(range(len(parents))):
        link, above = consistency[layer], saliency[0][parents[layer]]
        saliency.insert(0, (pulls[layer] + link * above) / (weights[layer] + link))
    return saliency


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _local_contrast(columns: np.ndarray) -> np.ndarray:
    count = columns.shape[1]
    contrast = np.zeros(count, np.float32)
    light, u, v, y, x, area = columns[0], columns[1], columns[2], columns[3], columns[4], columns[5]
    for i in range(count):
        total = np.float32(0)
        light_i, u_i, v_i, y_i, x_i, area_i = light[i], u[i], v[i], y[i], x[i], area[i]
        for j in range(i):
            dl, du, dv = light[j] - light_i, u[j] - u_i, v[j] - v_i
            dy, dx = y[j] - y_i, x[j] - x_i
            pair = np.sqrt(dl * dl + du * du + dv * dv) * _decay(dy * dy + dx * dx)
            total += area[j] * pair
            contrast[j] += area_i * pair
        contrast[i] = total
    return contrast.astype(np.float64)


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _decay(distance: np.float32) -> np.float32:
    """exp(-distance) to within 1e-5, in plain arithmetic so that the caller's loop vectorises."""
    x = min(distance, np.float32(20)) * np.float32(-1 / 16)
    value = np.float32(1 / 24) * x + np.float32(1 / 6)
    value = ((value * x + np.float32(1 / 2)) * x + np.float32(1)) * x + np.float32(1)
    for _ in range(4):
        value *= value
    return value
