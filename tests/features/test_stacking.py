import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saliency_core.features.stacking import harf_nodes
from trees import FIVE_LEAVES, photos_with_trees


def test_harf1_repeats_the_highest_level_below_the_root():
    assert harf_nodes(FIVE_LEAVES.parent, 1, 3).tolist() == [
        [0, 5, 7, 7],
        [1, 5, 7, 7],
        [2, 7, 7, 7],
        [3, 6, 6, 6],
        [4, 6, 6, 6],
    ]


def test_harf2_adds_the_siblings_of_the_leaf_and_of_all_ancestors_but_the_last():
    assert harf_nodes(FIVE_LEAVES.parent, 2, 2).tolist() == [
        [0, 5, 7, 1, 2],
        [1, 5, 7, 0, 2],
        [2, 7, 7, 5, 6],
        [3, 6, 6, 4, 7],
        [4, 6, 6, 3, 7],
    ]


@pytest.mark.parametrize("kind", [1, 2])
def test_a_photo_of_one_region_repeats_it(kind):
    assert harf_nodes(np.array([0]), kind, 2).tolist() == [[0] * (1 + 2 * kind)]


@given(photos_with_trees(), st.integers(0, 10))
def test_any_beta_matches_a_walk_up_the_tree(case, beta):
    parent = case[1].parent.tolist()
    root = len(parent) - 1
    for leaf in range(case[1].leaf_count if root else 0):
        line = [leaf]
        while len(line) <= beta:
            line.append(line[-1] if parent[line[-1]] == root else parent[line[-1]])
        siblings = [
            next(other for other in range(root) if other != node and parent[other] == parent[node])
            for node in line[:-1]
        ]
        assert harf_nodes(case[1].parent, 1, beta)[leaf].tolist() == line
        assert harf_nodes(case[1].parent, 2, beta)[leaf].tolist() == line + siblings
