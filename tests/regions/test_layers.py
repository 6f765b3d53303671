from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage
from skimage import measure

from saliency_core.regions.graph import region_sums
from saliency_core.regions.layers import merge_by_scale
from saliency_core.regions.watershed import watershed
from support import shared


def layers_of(leaves, colour, thresholds):
    sums = region_sums(leaves, leaves.max() + 1, colour)
    return [regions[leaves] for regions in merge_by_scale(leaves, sums, thresholds)]


def holds_square(mask, side):
    return side <= min(mask.shape) and sliding_window_view(mask, (side, side)).all((2, 3)).any()


def scale_of(mask):
    return max(side for side in range(1, min(mask.shape) + 1) if holds_square(mask, side))


def merged_slowly(leaves, colour, thresholds):
    """Section 3.1.1 on pixel masks, trying every square in every place at every step."""
    labels = leaves.copy()
    for threshold in thresholds:
        while len(np.unique(labels)) > 1:
            scale, _, region = min(
                (scale_of(labels == label), np.sum(labels == label), label)
                for label in np.unique(labels)
            )
            if scale >= threshold:
                break
            mask = labels == region
            _, other = min(
                (np.sum((colour[labels == label].mean(0) - colour[mask].mean(0)) ** 2), label)
                for label in np.unique(labels[ndimage.binary_dilation(mask) & ~mask])
            )
            labels[mask | (labels == other)] = min(region, other)
        yield np.unique(labels, return_inverse=True)[1].reshape(labels.shape)


@given(st.integers(1, 18), st.integers(1, 18), st.integers(0, 9999), st.booleans())
def test_layers_are_those_of_brute_force(height, width, seed, tied_colours):
    random = np.random.default_rng(seed)
    blobs = ndimage.gaussian_filter(random.normal(size=(height, width)), 1.5)
    leaves = measure.label(np.digitize(blobs, [-0.1, 0.1]), background=-1, connectivity=1) - 1
    colour = random.integers(0, 2 if tied_colours else 100, (leaves.max() + 1, 3))[leaves] * 1.0
    thresholds = np.sort(random.uniform(0.5, 7, 3))
    np.testing.assert_array_equal(
        layers_of(leaves, colour, thresholds), list(merged_slowly(leaves, colour, thresholds))
    )


def test_labels_that_average_to_the_centre_s_do_not_pass_for_a_square():
    # A 3×3 box filter leaves the middle stripe's label unchanged, though it is one pixel wide.
    leaves = np.tile([0, 0, 0, 1, 2, 2, 2], (5, 1))
    assert ndimage.uniform_filter(leaves * 1.0, 3)[2, 3] == pytest.approx(1)
    colour = np.array([0.0, 9, 10])[leaves][..., None]
    (layer,) = layers_of(leaves, colour, [3])
    assert layer[0].tolist() == [0, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(("threshold", "kept"), [(3, True), (3.01, False)])
def test_a_small_square_outlasts_a_long_thin_region(threshold, kept):
    leaves = np.zeros((12, 40), np.int32)
    leaves[:2] = 1
    leaves[5:8, 5:8] = 2
    (layer,) = layers_of(leaves, leaves[..., None] * 1.0, [threshold])
    assert layer[0, 0] == layer[-1, -1]
    assert (layer[6, 6] != layer[-1, -1]) == kept


def test_a_photo_s_layers_nest_and_each_region_holds_its_square():
    colour = np.asarray(Image.open(min((shared("sod") / "images").iterdir())), np.float32)
    leaves, thresholds = watershed(colour), (3, 17, 33)
    layers = layers_of(leaves, colour, thresholds)
    for lower, upper in pairwise([leaves, *layers]):
        assert 0 < upper.max() < lower.max()
        assert len(np.unique(lower * np.int64(leaves.size) + upper)) == lower.max() + 1
    for layer, side in zip(layers, thresholds, strict=True):
        assert measure.label(layer, background=-1, connectivity=1).max() == layer.max() + 1
        for label, box in enumerate(ndimage.find_objects(layer + 1)):
            assert holds_square(layer[box] == label, side)
