import itertools

import higra
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from saliency_core.regions.graph import adjacent_pairs
from saliency_core.regions.ward import colour_tree, ward_linkage
from trees import FIVE_LEAVES, adjacent_leaves, node_masks, photos_with_trees


def test_a_tree_worked_by_hand():
    assert FIVE_LEAVES.areas.tolist() == [4, 2, 3, 6, 3, 6, 9, 9, 18]
    assert FIVE_LEAVES.contact[5].tolist() == [0, 0, 3, 2, 0]
    assert FIVE_LEAVES.frame_contact.tolist() == [5, 0, 4, 5, 4, 5, 9, 9, 18]
    halves = FIVE_LEAVES.cut(2)
    assert (halves == halves[0, 0]).tolist() == [[True] * 3 + [False] * 3] * 3


@given(photos_with_trees())
def test_sums_match_higra(case):
    pixels, tree = case
    values = np.random.default_rng(0).random((tree.leaf_count, 3))
    expected = higra.accumulate_sequential(higra.Tree(tree.parent), values, higra.Accumulators.sum)
    np.testing.assert_allclose(tree.accumulate(values), expected)
    assert tree.areas[-1] == pixels[..., 0].size


@given(photos_with_trees())
def test_nodes_are_connected_and_know_their_neighbours(case):
    _, tree = case
    nodes, leaves = tree.neighbours
    for node, mask in enumerate(node_masks(tree)):
        assert ndimage.label(mask)[1] == 1
        assert leaves[nodes == node].tolist() == adjacent_leaves(tree, mask).tolist()


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 1000))
def test_ward_linkage_matches_brute_force(height, width, seed):
    random = np.random.default_rng(seed)
    count = height * width
    pairs = adjacent_pairs(np.arange(count, dtype=np.int32).reshape(height, width), count)
    sizes, colours = random.uniform(1, 9, count), random.random((count, 3))

    def scatter(group):
        group = sorted(group)
        mean = np.average(colours[group], axis=0, weights=sizes[group])
        return sizes[group] @ ((colours[group] - mean) ** 2).sum(axis=1)

    groups = {region: {region} for region in range(count)}
    expected = list(range(2 * count - 1))
    for made in range(count, 2 * count - 1):
        owner = {region: node for node, group in groups.items() for region in group}
        _, first, second = min(
            (scatter(groups[a] | groups[b]) - scatter(groups[a]) - scatter(groups[b]), a, b)
            for a, b in {(owner[low], owner[high]) for low, high in pairs}
            if a != b
        )
        groups[made] = groups.pop(first) | groups.pop(second)
        expected[first] = expected[second] = made
    assert ward_linkage(pairs, sizes, colours).tolist() == expected


def test_leaves_follow_colour_edges():
    pixels = np.zeros((40, 40, 3), np.uint8)
    quadrants = list(itertools.product((slice(0, 20), slice(20, 40)), repeat=2))
    for quadrant, colour in zip(quadrants, np.eye(4, 3) * 200, strict=True):
        pixels[quadrant] = colour
    leaves = colour_tree(pixels, 4).leaves
    assert len({leaves[quadrant][10, 10] for quadrant in quadrants}) == 4
    assert all((leaves[part] == leaves[part][10, 10]).mean() > 0.97 for part in quadrants)
