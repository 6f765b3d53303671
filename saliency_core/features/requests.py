"""From a photo and its tree to the little that the device needs."""

import numpy as np

from saliency_core.features.contrasts import border_leaves
from saliency_core.features.geometry import bounding_boxes
from saliency_core.features.messages import CropRequest, RegionGraph, TokenRequest, WeightedSums
from saliency_core.recipes.recipe import CELL
from saliency_core.regions.scaling import resize
from saliency_core.regions.tree import Tree

SCORES_PER_CELL = 8


def network_inputs(pixels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The backbone's square, and the token head's guide."""
    side = size // CELL * SCORES_PER_CELL
    return resize(pixels, size, size), resize(pixels, side, side)


def token_request(pixels: np.ndarray, tree: Tree, size: int, keep_tokens: bool) -> TokenRequest:
    grid = size // CELL
    height, width = tree.leaves.shape
    rows, columns = (
        ((np.arange(side) + 0.5) * grid / side).astype(np.int32) for side in (height, width)
    )
    cells = tree.leaves * grid**2 + (rows[:, None] * grid + columns)
    coverage = np.bincount(cells.ravel(), minlength=tree.leaf_count * grid**2)
    return TokenRequest(
        *network_inputs(pixels, size),
        cells_to_leaves=WeightedSums.averaging(coverage.reshape(tree.leaf_count, -1)),
        leaves_to_nodes=WeightedSums.averaging(
            tree.members * tree.areas[: tree.leaf_count].astype(np.int32)
        ),
        graph=_graph(tree),
        keep_tokens=keep_tokens,
    )


def crop_request(pixels: np.ndarray, tree: Tree) -> CropRequest:
    return CropRequest(pixels, bounding_boxes(tree), _graph(tree))


def _graph(tree: Tree) -> RegionGraph:
    nodes, leaves = tree.neighbours
    positions = (nodes * tree.leaf_count + leaves).astype(np.int32)
    return RegionGraph(tree.leaf_count, positions, border_leaves(tree))
