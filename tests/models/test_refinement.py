import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from saliency_core.inputs.strips import whole
from saliency_core.models.refinement import expected_iou, full_size_rows
from saliency_core.recipes.recipe import RefinementSettings


@given(st.floats(1, 4), st.integers(0, 99))
def test_sharpening_multiplies_logits_and_stretches_nothing(sharpness, seed):
    logits = np.random.default_rng(seed).normal(-2, 1, (5, 7)).astype(np.float32)
    pixels = np.zeros((5, 7, 3), np.uint8)
    settings = RefinementSettings(guided=False, detail=0, sharpness=sharpness)
    found = whole(full_size_rows(logits, pixels, pixels, settings))
    np.testing.assert_allclose(found, expit(sharpness * logits), atol=1e-3)


def test_confidence_is_the_mean_iou_with_masks_drawn_from_the_map():
    random = np.random.default_rng(0)
    probability = random.beta(0.3, 0.4, (60, 80))
    masks, cut = random.random((50, 60, 80)) < probability, probability > 0.5
    overlaps = (masks & cut).sum(axis=(1, 2)) / (masks | cut).sum(axis=(1, 2))
    assert expected_iou(probability) == pytest.approx(overlaps.mean(), abs=0.005)
