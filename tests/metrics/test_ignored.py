"""Pixels that count neither way."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oracle import oracle_figures
from pictures import disc
from saliency_core.metrics.photo import CURVES, score_photo
from saliency_core.metrics.totals import Totals

MASK = disc()
SEEDS = st.integers(0, 10_000)


def noisy(random):
    moved = np.roll(MASK, random.integers(-5, 6, 2), (0, 1))
    return (40 + moved * 120 + random.integers(0, 70, MASK.shape)).astype(np.uint8)


@given(SEEDS)
def test_what_lies_under_ignored_pixels_changes_no_score(seed):
    random = np.random.default_rng(seed)
    saliency, ignored = noisy(random), np.kron(random.random((8, 12)) < 0.3, np.ones((8, 8), bool))
    other = np.where(ignored, random.integers(0, 256, MASK.shape, np.uint8), saliency)
    first, second = (
        score_photo(saliency, MASK, ignored),
        score_photo(other, MASK ^ ignored, ignored),
    )
    assert (first.scores, first.map_mean) == (second.scores, second.map_mean)
    assert all(np.array_equal(first.curves[key], second.curves[key]) for key in CURVES)


@given(SEEDS, st.integers(30, 95))
def test_ignoring_one_side_gives_the_oracles_figures_for_the_rest(seed, width):
    saliency, ignored = noisy(np.random.default_rng(seed)), np.indices(MASK.shape)[1] >= width
    figures = Totals.of([("", score_photo(saliency, MASK, ignored))], resamples=0).figures()
    rest = saliency[:, :width], MASK[:, :width]
    expected, _ = oracle_figures([rest])
    # Its blur sees zeros beyond a frame, and the object's own error beyond a cut through it.
    cut = MASK[:, width - 4 :].any()
    assert figures["weighted_f"] == pytest.approx(
        expected.pop("weighted_f"), abs=0.03 if cut else 1e-5
    )
    assert {key: figures[key] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert figures["boundary_f"] == pytest.approx(score_photo(*rest).scores["boundary_f"])


def test_a_wide_void_band_leaves_an_outline_to_score():
    grown = cv2.dilate(MASK.view(np.uint8), np.ones((13, 13), np.uint8)) > 0
    band = grown & ~MASK

    def boundary(chosen):
        return score_photo(chosen * np.uint8(255), MASK, band).scores["boundary_f"]

    assert boundary(MASK) == boundary(grown) == 1
    assert 0.3 < boundary(MASK & (np.arange(96) < 36)) < 0.8
