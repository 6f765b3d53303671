"""Where a node lies, and its shape."""

import numpy as np
from numba import njit

from saliency_core.regions.tree import Tree


def centroids(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each node's (x, y) in pixels, from its pixel counts in each column and each row."""
    return np.column_stack([_spread(columns)[0], _spread(rows)[0]])


def perimeters(tree: Tree) -> np.ndarray:
    return tree.contact.sum(axis=1) + tree.frame_contact


def geometric_properties(
    tree: Tree, columns: np.ndarray, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """DRFI's geometry, relative to the photo's size."""
    height, width = tree.leaves.shape
    x, left, x_10, x_90, right = _spread(columns)
    y, top, y_10, y_90, bottom = _spread(rows)
    nodes, leaves = tree.neighbours
    return {
        "x": x / width,
        "y": y / height,
        "x_10": x_10 / width,
        "x_90": x_90 / width,
        "y_10": y_10 / height,
        "y_90": y_90 / height,
        "perimeter": perimeters(tree) / (2 * (height + width)),
        "aspect": (right - left + 1) / (bottom - top + 1),
        "area": tree.areas / tree.leaves.size,
        "neighbour_area": np.bincount(nodes, tree.areas[leaves], len(x)) / tree.leaves.size,
    }


def bounding_boxes(tree: Tree) -> np.ndarray:
    """Each node's (top, bottom, left, right), with the ends excluded."""
    from scipy.ndimage import find_objects

    leaf_boxes = np.array(
        [(y.start, y.stop, x.start, x.stop) for y, x in find_objects(tree.leaves + 1)]
    )
    signs = np.array([-1, 1, -1, 1])
    outward = np.where(tree.members[..., None], leaf_boxes * signs, np.iinfo(np.int64).min)
    return outward.max(axis=1) * signs


@njit(cache=True, nogil=True)
def _spread(counts: np.ndarray) -> np.ndarray:
    """Mean, least, 10th and 90th percentile and greatest position, from counts by position."""
    out = np.zeros((5, len(counts)))
    for node in range(len(counts)):
        total = counts[node].sum()
        seen = moment = 0
        for position in range(counts.shape[1]):
            if counts[node, position] == 0:
                continue
            centre = position + 0.5
            if seen == 0:
                out[1, node] = centre
            if 10 * seen < total:
                out[2, node] = centre
            if 10 * seen < 9 * total:
                out[3, node] = centre
            out[4, node] = centre
            seen += counts[node, position]
            moment += counts[node, position] * position
        out[0, node] = moment / total + 0.5
    return out
