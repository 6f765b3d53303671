"""The fine over-segmentation that both methods start from."""

import cv2
import numpy as np
from numba import njit


def watershed(colour: np.ndarray, smoothing: float = 0.8) -> np.ndarray:
    """Cut an (H, W, 3) picture into the catchment basins of its colour gradient.

    `smoothing` is the σ of a blur, in pixels: more gives fewer basins. Returns (H, W) int32
    labels 0..n-1, each of them one 4-connected region.
    """
    colour = np.ascontiguousarray(colour, dtype=np.float32)
    size = 2 * int(np.ceil(2 * smoothing)) + 1
    blurred = cv2.GaussianBlur(colour, (size, size), smoothing, borderType=cv2.BORDER_REPLICATE)
    return basins(_squared_gradient(blurred))


def basins(relief: np.ndarray) -> np.ndarray:
    """Label each pixel of an (H, W) relief by where steepest descent from it ends.

    Level pixels from which there is no way down share a label with their level neighbours.
    """
    relief = np.asarray(relief, dtype=np.float32)
    walled = np.full((relief.shape[0] + 2, relief.shape[1] + 2), np.inf, np.float32)
    walled[1:-1, 1:-1] = relief
    return _label_basins(_steepest_steps(walled))


@njit(cache=True, nogil=True)
def _squared_gradient(colour: np.ndarray) -> np.ndarray:
    height, width, _ = colour.shape
    gradient = np.empty((height, width), np.float32)
    for y in range(height):
        above, row, below = colour[max(y - 1, 0)], colour[y], colour[min(y + 1, height - 1)]
        for x in range(width):
            left, right = max(x - 1, 0), min(x + 1, width - 1)
            total = np.float32(0)
            for channel in range(3):
                across = row[right, channel] - row[left, channel]
                down = below[x, channel] - above[x, channel]
                total += across * across + down * down
            gradient[y, x] = total
    return gradient


@njit(cache=True, nogil=True)
def _steepest_steps(walled: np.ndarray) -> np.ndarray:
    """The flat offset from each pixel to its lowest neighbour, or 0 where none is lower."""
    height, width = walled.shape[0] - 2, walled.shape[1] - 2
    steps = np.empty((height, width), np.int32)
    for y in range(height):
        above, row, below = walled[y], walled[y + 1], walled[y + 2]
        for x in range(width):
            lowest, step = row[x + 1], 0
            if above[x + 1] < lowest:
                lowest, step = above[x + 1], -width
            if row[x] < lowest:
                lowest, step = row[x], -1
            if row[x + 2] < lowest:
                lowest, step = row[x + 2], 1
            if below[x + 1] < lowest:
                step = width
            steps[y, x] = step
    return steps


@njit(cache=True, nogil=True)
def find_root(parent: np.ndarray, node: int) -> int:
    """The root of a union-find forest above `node`, halving the path on the way."""
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@njit(cache=True, nogil=True)
def _label_basins(steps: np.ndarray) -> np.ndarray:
    height, width = steps.shape
    parent = np.empty(steps.size, np.int32)
    for y in range(height):
        for x in range(width):
            pixel = y * width + x
            parent[pixel] = pixel + steps[y, x]
            if steps[y, x] != 0:
                continue
            # Two neighbours that both have no way down must be level.
            if x > 0 and steps[y, x - 1] == 0:
                parent[pixel] = find_root(parent, pixel - 1)
            if y > 0 and steps[y - 1, x] == 0:
                parent[find_root(parent, pixel)] = find_root(parent, pixel - width)

    labels = np.empty(steps.size, np.int32)
    count = 0
    for pixel in range(steps.size):
        labels[pixel] = count
        count += parent[pixel] == pixel
    # Most paths are short, and jumping along them without a branch is faster than walking.
    for _ in range(2):
        for pixel in range(steps.size):
            parent[pixel] = parent[parent[parent[pixel]]]
    for pixel in range(steps.size):
        root = parent[pixel]
        if parent[root] != root:
            root = find_root(parent, root)
        labels[pixel] = labels[root]
    return labels.reshape(height, width)
