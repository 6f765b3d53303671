"""The HARF paper's compact integration: local contrasts (Eq. 2-4) and border contrasts (Eq. 5)."""

from collections.abc import Callable

import numpy as np
from numba import njit

from saliency_core.regions.tree import Tree

Distance = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes a table and two lists of its rows, and gives the distance within each pair of rows."""


def euclidean(table: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    gaps = table.take(first, axis=0) - table.take(second, axis=0)
    return np.sqrt(np.einsum("ij,ij->i", gaps, gaps))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def chi_squared(table: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    distances = np.empty(len(first), np.float32)
    for pair in range(len(first)):
        a, b = table[first[pair]], table[second[pair]]
        total = np.float32(0)
        for cell in range(len(a)):
            gap = a[cell] - b[cell]
            total += gap * gap / (a[cell] + b[cell] + np.float32(1e-12))
        distances[pair] = total / 2
    return distances


def neighbour_weights(tree: Tree, centroids: np.ndarray) -> np.ndarray:
    """μλ of Eq. 3 and 4, for each of `tree.neighbours`."""
    nodes, leaves = tree.neighbours
    areas = tree.areas[leaves]
    # A ring and the disc inside it share a centroid, so distances stop at one pixel.
    nearness = 1 / np.maximum(euclidean(centroids, nodes, leaves), 1)
    return areas / np.bincount(nodes, areas)[nodes] * nearness / np.bincount(nodes, nearness)[nodes]


def local_contrast(tree: Tree, weights: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Eq. 2 for every node, from a weight and a distance for each of `tree.neighbours`."""
    return np.bincount(tree.neighbours[0], weights * distances, minlength=len(tree.parent))


def border_leaves(tree: Tree) -> np.ndarray:
    return np.flatnonzero(tree.frame_contact[: tree.leaf_count])


def border_contrast(tree: Tree, means: np.ndarray, distance: Distance) -> np.ndarray:
    """Eq. 5: each node's distance from the border leaves, taken as one region."""
    border = border_leaves(tree)
    grouped = np.average(means[border], axis=0, weights=tree.areas[border]).astype(means.dtype)
    nodes = np.arange(len(means))
    return distance(np.vstack([means, grouped]), nodes, np.full_like(nodes, len(means)))
