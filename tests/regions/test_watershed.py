import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from skimage import measure, segmentation

from saliency_core.regions.watershed import basins, watershed
from support import shared

SHAPES = array_shapes(min_dims=2, max_dims=2, min_side=1, max_side=24)


def same_partition(first, second):
    pairs = np.unique(np.stack([first.ravel(), second.ravel()]), axis=1)
    return pairs.shape[1] == len(np.unique(first)) == len(np.unique(second))


def assert_connected_and_consecutive(labels):
    assert labels.dtype == np.int32
    assert np.array_equal(np.unique(labels), np.arange(labels.max() + 1))
    assert measure.label(labels, background=-1, connectivity=1).max() == labels.max() + 1


@given(array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=40), st.integers(0, 999))
def test_basins_are_those_of_flooding_when_no_heights_tie(shape, seed):
    relief = np.random.default_rng(seed).permutation(shape[0] * shape[1]).reshape(shape)
    assert same_partition(basins(relief), segmentation.watershed(relief, connectivity=1))


@given(arrays(np.float32, SHAPES, elements=st.sampled_from([0, 1, 2])))
def test_plateaus_give_connected_basins(relief):
    assert_connected_and_consecutive(basins(relief))


def test_a_winding_level_floor_is_one_basin():
    relief = np.array([[0, 1, 0, 1, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 0]])
    assert not basins(relief).any()


def test_a_long_slope_is_one_basin():
    assert not basins(-np.arange(500)[None]).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (30, 40)])
def test_a_flat_picture_is_one_region(shape):
    assert np.array_equal(watershed(np.full((*shape, 3), 40, np.float32)), np.zeros(shape))


@pytest.mark.parametrize("channel", range(3))
def test_an_edge_in_any_channel_is_found_to_the_pixel(channel):
    colour = np.zeros((20, 30, 3), np.float32)
    colour[:, 11:, channel] = 50
    assert same_partition(watershed(colour), colour[..., channel])


def test_a_photo_is_cut_finely_and_less_so_when_smoothed():
    colour = np.asarray(Image.open(min((shared("sod") / "images").iterdir())), np.float32)
    labels = watershed(colour)
    assert_connected_and_consecutive(labels)
    assert 1000 < watershed(colour, smoothing=2).max() < labels.max()
