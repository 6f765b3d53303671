"""The paired comparison that a promotion rests on."""

import numpy as np
import pytest
from scipy.stats import ttest_1samp

from saliency_core.metrics.evidence import Evidence, interval_of
from saliency_core.metrics.photo import score_photo
from saliency_core.metrics.totals import Totals


def totals(spills):
    """Maps that cover a mask of 10 columns and spill over some more."""
    columns = np.tile(np.arange(60), (20, 1))
    maps = (np.uint8(255) * (columns < 10 + spill) for spill in spills)
    return Totals.of((str(n), score_photo(each, columns < 10)) for n, each in enumerate(maps))


HARD = np.random.default_rng(0).integers(2, 40, 30)


def test_a_small_gain_on_every_photo_shows_though_the_photos_differ_far_more():
    evidence = Evidence.of(totals(HARD - 1), totals(HARD))
    precision = np.mean(10 / (9 + HARD))
    assert evidence.max_f == pytest.approx(1.3 * precision / (0.3 * precision + 1))
    assert 0 < evidence.low < evidence.max_f - evidence.rival_max_f < evidence.high < 0.03
    assert evidence.is_better
    assert Evidence.of(totals(HARD), totals(HARD - 1)).is_worse


def test_a_gain_that_rests_on_one_photo_is_no_evidence():
    evidence = Evidence.of(totals([0, *HARD[1:]]), totals(HARD))
    assert evidence.max_f > evidence.rival_max_f
    assert not evidence.is_better
    assert "neither is shown to be better" in evidence.describe("the other")


def test_two_photos_are_too_few_however_large_the_gain():
    evidence = Evidence.of(totals([0, 0]), totals([30, 30]))
    assert evidence.low > 0
    assert not evidence.is_better
    assert "too few photos" in evidence.describe("the other")


def test_the_interval_of_a_few_photos_is_students():
    errors = [2, 9, 4, 7, 12, 5]
    each = [totals([error]).figures()["iou"] for error in errors]
    expected = ttest_1samp(each, 0).confidence_interval()
    assert interval_of(totals(errors), "iou") == pytest.approx(
        expected, abs=0.15 * np.ptp(expected)
    )
