import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit

from saliency_core.inputs.strips import whole
from saliency_core.models.compact import CompactMap
from saliency_core.models.refinement import expected_iou


@given(st.floats(1, 4), st.integers(0, 99))
def test_sharpening_multiplies_logits_and_stretches_nothing(sharpness, seed):
    levels = np.random.default_rng(seed).integers(0, 100, (5, 7), np.uint8)
    found = whole(CompactMap(levels, 255, False, sharpness).enlarged(np.zeros((5, 7, 3), np.uint8)))
    np.testing.assert_allclose(found, expit(sharpness * logit(levels / 255)), atol=1e-3)


def test_a_busy_map_takes_more_room_and_loses_no_levels():
    ys, xs = np.mgrid[:300, :400]
    busy = expit(4 * np.sin(xs / 20 + np.sin(ys / 20)) * np.cos(ys / 20))
    kept = CompactMap.of(busy, True, 2)
    assert len(kept.compressed) > 10_000
    assert np.abs(kept.levels / kept.steps - busy).max() < 0.017


def test_confidence_is_the_mean_iou_with_masks_drawn_from_the_map():
    random = np.random.default_rng(0)
    probability = random.beta(0.3, 0.4, (60, 80))
    masks, cut = random.random((50, 60, 80)) < probability, probability > 0.5
    overlaps = (masks & cut).sum(axis=(1, 2)) / (masks | cut).sum(axis=(1, 2))
    assert expected_iou(probability) == pytest.approx(overlaps.mean(), abs=0.005)
