"""The paper's equations, against plain loops over pixels."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

from saliency_core.features import contrasts
from saliency_core.features.basic import basic_features
from saliency_core.features.geometry import bounding_boxes
from saliency_core.features.messages import DeepDistances
from saliency_core.features.score import score_features
from saliency_core.features.texture import leung_malik_responses, local_binary_patterns
from trees import FIVE_LEAVES, adjacent_leaves, frame_leaves, node_masks, photos_with_trees

NO_DEEP = DeepDistances(np.empty((0, 0)), np.empty((0, 0)))


def centroid(mask):
    return np.argwhere(mask).mean(axis=0)


def chi_squared(a, b):
    return sum((x - y) ** 2 / (x + y) for x, y in zip(a, b, strict=True) if x + y) / 2


def elementary_features(pixels):
    """For each name, how to describe a set of pixels and how to compare two descriptions."""
    codes = local_binary_patterns(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    features = {
        "lbp_histogram": (lambda m: np.bincount(codes[m], minlength=256) / m.sum(), chi_squared)
    }
    for name, colours in {
        "rgb": pixels,
        "hsv": cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL),
        "lab": cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab),
    }.items():
        features[f"{name}_mean"] = (
            lambda m, c=colours: c[m].mean(axis=0) / 255,
            lambda a, b: np.linalg.norm(a - b),
        )
        features[f"{name}_histogram"] = (
            lambda m, c=colours: np.histogramdd(c[m], 4, [(0, 256)] * 3)[0].ravel() / m.sum(),
            chi_squared,
        )
    return features


def test_local_contrast_worked_by_hand():
    # Leaf 4 touches leaf 2 (3 pixels, 3 away) and leaf 3 (6 pixels, 1.5 away).
    # μ is 1/3 and 2/3, λ is 1/3 and 2/3, and the distances are 9 and 18: 1 + 8.
    places = np.array([centroid(mask) for mask in node_masks(FIVE_LEAVES)])
    values = np.array([[0.0], [0], [9], [18], [0], [0], [0], [0], [0]])
    distances = contrasts.euclidean(values, *FIVE_LEAVES.neighbours)
    weights = contrasts.neighbour_weights(FIVE_LEAVES, places)
    assert contrasts.local_contrast(FIVE_LEAVES, weights, distances)[4] == pytest.approx(9)


def test_border_contrast_worked_by_hand():
    # Leaf 1 is inside. The others have 16 pixels, and (4·4 + 3·0 + 6·8 + 3·0) / 16 = 4.
    values = np.array([[4.0], [100], [0], [8], [0], [0], [0], [0], [0]])
    found = contrasts.border_contrast(FIVE_LEAVES, values, contrasts.euclidean)
    assert found[:5].tolist() == [0, 96, 4, 4, 4]


@given(photos_with_trees())
def test_contrasts_match_brute_force(case):
    pixels, tree = case
    columns, masks = basic_features(pixels, tree, NO_DEEP, 4, False), node_masks(tree)
    border = np.isin(tree.leaves, frame_leaves(tree))
    for name, (describe, distance) in elementary_features(pixels).items():
        for node, mask in enumerate(masks):
            around = [masks[leaf] for leaf in adjacent_leaves(tree, mask)]
            areas = [other.sum() for other in around]
            near = [1 / max(1, np.linalg.norm(centroid(mask) - centroid(o))) for o in around]
            local = sum(
                area / sum(areas) * nearness / sum(near) * distance(describe(other), describe(mask))
                for other, area, nearness in zip(around, areas, near, strict=True)
            )
            assert columns[f"local/{name}"][node] == pytest.approx(local, abs=1e-5)
            to_border = distance(describe(mask), describe(border))
            assert columns[f"border/{name}"][node] == pytest.approx(to_border, abs=1e-5)


@given(photos_with_trees())
def test_properties_match_brute_force(case):
    pixels, tree = case
    columns = basic_features(pixels, tree, NO_DEEP, 4, True)
    assert sum(name.startswith("property/") for name in columns) == 35  # as in DRFI
    height, width = tree.leaves.shape
    responses = leung_malik_responses(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    for node, mask in enumerate(node_masks(tree)):
        y, x = np.nonzero(mask)
        padded = np.pad(mask, 1)
        sides = np.diff(padded, axis=0).sum() + np.diff(padded, axis=1).sum()
        expected = {
            "x": (x.mean() + 0.5) / width,
            "y": (y.mean() + 0.5) / height,
            "x_10": (np.sort(x)[-(-len(x) // 10) - 1] + 0.5) / width,
            "y_90": (np.sort(y)[-(-9 * len(y) // 10) - 1] + 0.5) / height,
            "area": mask.mean(),
            "aspect": (np.ptp(x) + 1) / (np.ptp(y) + 1),
            "perimeter": sides / (2 * (height + width)),
            "neighbour_area": np.isin(tree.leaves, adjacent_leaves(tree, mask)).mean(),
            "rgb_g_variance": (pixels[mask][:, 1] / 255).var(),
            "filter_3_variance": responses[mask][:, 3].var(),
        }
        found = {name: columns[f"property/{name}"][node] for name in expected}
        assert found == pytest.approx(expected, abs=1e-5)
        assert bounding_boxes(tree)[node].tolist() == [y.min(), y.max() + 1, x.min(), x.max() + 1]


def test_local_binary_pattern_worked_by_hand():
    grey = np.uint8([[9, 1, 9], [5, 5, 1], [9, 1, 1]])
    assert local_binary_patterns(grey)[1, 1] == 0b01000101


def test_the_filter_bank_tells_directions_apart_and_ignores_brightness():
    stripes = np.tile(np.uint8([0] * 4 + [200] * 4), (40, 5))
    upright, lying = (leung_malik_responses(x).mean(axis=(0, 1)) for x in (stripes, stripes.T))
    assert upright[6] == pytest.approx(lying[0], rel=1e-3)
    assert upright[6] > 100 * upright[0]
    assert leung_malik_responses(np.full((30, 30), 200, np.uint8)).max() < 1e-5


@given(photos_with_trees())
def test_score_properties_match_brute_force(case):
    pixels, tree = case
    score = np.random.default_rng(0).uniform(0.01, 0.99, tree.leaves.shape)
    basic = basic_features(pixels, tree, NO_DEEP, 4, False)
    columns = score_features(tree, basic, np.log(score / (1 - score)))
    masks = node_masks(tree)
    means = np.array([score[mask].mean() for mask in masks])
    for node, mask in enumerate(masks[:-1]):
        touches = ndimage.convolve(mask * 1, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="constant")
        around = np.average(means[tree.leaves], weights=touches * ~mask)
        found = [columns[f"score/{name}"][node] for name in ("mean", "variance", "neighbours")]
        assert found == pytest.approx([means[node], score[mask].var(), around], abs=1e-5)
    alike = columns["score/alike"]
    assert means.min() - 1e-5 <= alike.min() <= alike.max() <= means.max() + 1e-5
