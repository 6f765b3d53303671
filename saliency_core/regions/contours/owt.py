"""The oriented watershed transform: basins, and the strength of the arcs between them."""

import numpy as np
from numba import njit

from saliency_core.regions.watershed import basins

_CHORD_REACH = 3


def oriented_watershed(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The basins of an (orientations, H, W) contour signal, and the strength of their sides.

    A side takes the signal at its arc's own orientation, so that a weak arc gains nothing from
    a strong contour that it runs into. Returns the (H, W) labels, the (H, W-1) sides between a
    pixel and the one to its right, and the (H-1, W) sides between it and the one below.
    """
    labels = basins(signal.max(axis=0))
    return labels, *side_strengths(labels, signal)


@njit(cache=True, nogil=True)
def side_strengths(labels: np.ndarray, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    height, width = labels.shape
    right = np.zeros((height, width - 1), np.float32)
    below = np.zeros((height - 1, width), np.float32)
    for down, sides in enumerate((right, below)):
        for y in range(sides.shape[0]):
            for x in range(sides.shape[1]):
                far_y, far_x = y + down, x + 1 - down
                if labels[y, x] != labels[far_y, far_x]:
                    turn = _arc_normal(labels, y, x, far_y, far_x) / np.pi
                    plane = signal[round(turn * len(signal)) % len(signal)]
                    sides[y, x] = max(plane[y, x], plane[far_y, far_x])
    return right, below


@njit(cache=True, nogil=True)
def _arc_normal(labels: np.ndarray, y: int, x: int, far_y: int, far_x: int) -> float:
    """The normals of an arc's sides near this one add up to the normal of their chord."""
    here, there = labels[y, x], labels[far_y, far_x]
    bottom = min(far_y + _CHORD_REACH, labels.shape[0] - 1)
    last = min(far_x + _CHORD_REACH, labels.shape[1] - 1)
    along_x = along_y = 0
    for row in range(max(y - _CHORD_REACH, 0), bottom + 1):
        for column in range(max(x - _CHORD_REACH, 0), last + 1):
            label = labels[row, column]
            if label in (here, there):
                other, sign = (there, 1) if label == here else (here, -1)
                along_x += sign * (labels[row, min(column + 1, last)] == other)
                along_y += sign * (labels[min(row + 1, bottom), column] == other)
    return np.arctan2(along_y, along_x)
