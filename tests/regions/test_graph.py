import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from saliency_core.regions.graph import adjacent_pairs, region_sums

COUNT = 9
LABELS = arrays(
    np.int32,
    array_shapes(min_dims=2, max_dims=2, min_side=1, max_side=12),
    elements=st.integers(0, COUNT - 1),
)


@given(LABELS)
def test_pairs_are_those_found_pixel_by_pixel(labels):
    expected = {
        (min(here, labels[there]), max(here, labels[there]))
        for (y, x), here in np.ndenumerate(labels)
        for there in ((y + 1, x), (y, x + 1))
        if there[0] < labels.shape[0] and there[1] < labels.shape[1] and labels[there] != here
    }
    pairs = adjacent_pairs(labels, COUNT)
    assert pairs.dtype == np.int32
    assert pairs.shape == (len(expected), 2)
    assert list(map(tuple, pairs)) == sorted(expected)


@given(LABELS, st.integers(1, 4))
def test_sums_are_those_of_each_region_s_mask(labels, channels):
    values = np.random.default_rng(0).random((*labels.shape, channels), np.float32)
    expected = [values[labels == label].sum(0, np.float64) for label in range(COUNT)]
    np.testing.assert_allclose(region_sums(labels, COUNT, values), expected)


@pytest.mark.parametrize("label", [-1, 2])
def test_a_label_out_of_range_is_refused(label):
    labels = np.array([[0, label]])
    with pytest.raises(ValueError, match=r"0\.\.1"):
        adjacent_pairs(labels, 2)
    with pytest.raises(ValueError, match=r"0\.\.1"):
        region_sums(labels, 2, np.zeros((1, 2, 3)))


def test_values_of_another_size_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        region_sums(np.zeros((2, 3), np.int32), 1, np.zeros((3, 2, 1)))
