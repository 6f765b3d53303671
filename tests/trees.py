"""Small trees, and slow but plain ways to ask things of them."""

import numpy as np
from hypothesis import strategies as st

from saliency_core.regions.tree import Tree
from saliency_core.regions.ward import colour_tree

#        8
#      ┌─┴──┐
#      7    │
#    ┌─┴─┐  6
#    5   │ ┌┴┐
#   ┌┴┐  │ │ │
#   0 1  2 3 4
FIVE_LEAVES = Tree(
    np.array(
        [
            [0, 0, 0, 3, 3, 3],
            [0, 1, 1, 3, 3, 3],
            [2, 2, 2, 4, 4, 4],
        ],
        np.int32,
    ),
    np.array([5, 5, 7, 6, 6, 7, 8, 8, 8], np.int32),
)


@st.composite
def photos_with_trees(draw):
    height, width = draw(st.integers(1, 30)), draw(st.integers(1, 30))
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    pixels = random.integers(0, 256, (height, width, 3), np.uint8)
    return pixels, colour_tree(pixels, draw(st.integers(2, 9)))


def node_masks(tree):
    masks = [tree.leaves == leaf for leaf in range(tree.leaf_count)]
    for node in range(tree.leaf_count, len(tree.parent)):
        first, second = (child for child in range(node) if tree.parent[child] == node)
        masks.append(masks[first] | masks[second])
    return masks


def adjacent_leaves(tree, mask):
    from scipy.ndimage import binary_dilation

    return np.unique(tree.leaves[binary_dilation(mask) & ~mask])


def frame_leaves(tree):
    frame = np.ones(tree.leaves.shape, bool)
    frame[1:-1, 1:-1] = False
    return np.unique(tree.leaves[frame])
