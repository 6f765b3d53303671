from functools import reduce
from itertools import pairwise
from operator import add

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from saliency_core.metrics.photo import score_photo
from saliency_core.metrics.totals import Totals, bootstrap_weights, interval, score_pairs

RANDOM = np.random.RandomState(0)


def pair(seed, side=None, corner=2):
    rng = np.random.default_rng(seed)
    side = rng.integers(3, 16) if side is None else side
    mask = np.zeros((20, 20), bool)
    mask[corner : corner + side, corner : corner + side] = True
    return (rng.integers(0, 156, mask.shape) + mask * rng.integers(100)).astype(np.uint8), mask


@pytest.fixture(scope="module")
def photos():
    return [(f"photo {seed}", score_photo(*pair(seed))) for seed in range(200)]


@settings(max_examples=10)
@given(order=st.permutations(range(200)), cuts=st.lists(st.integers(0, 200), max_size=5))
def test_any_order_and_any_sharding_give_the_same_bits(photos, order, cuts):
    shards = [order[start:end] for start, end in pairwise([0, *sorted(cuts), 200])]
    merged = reduce(add, (Totals.of((photos[i] for i in shard), 20) for shard in shards))
    assert np.array_equal(merged.sums, Totals.of(photos, 20).sums)


def test_a_resample_is_the_dataset_with_photos_repeated(photos):
    resampled = Totals.of(photos, 3).resampled()
    for index in range(3):
        drawn = [one for one in photos for _ in range(bootstrap_weights(one[0], 3, RANDOM)[index])]
        figures = {key: values[index] for key, values in resampled.items()}
        assert figures == pytest.approx(Totals.of(drawn, 0).figures())


def test_the_interval_of_a_mean_agrees_with_its_standard_error(photos):
    errors = np.array([photo.scores["mae"] for _, photo in photos])
    margin = 1.96 * errors.std() / np.sqrt(len(errors))
    assert interval(Totals.of(photos).resampled()["mae"]) == pytest.approx(
        (errors.mean() - margin, errors.mean() + margin), abs=0.15 * margin
    )


def test_stored_resamples_stay_paired_with_new_ones():
    assert bootstrap_weights("100075", 12, RANDOM).tolist() == [2, 0, 0, 2, 0, 0, 1, 0, 0, 0, 1, 0]


def test_one_photo_has_an_interval_of_no_width(photos):
    totals = Totals.of(photos[:1])
    for key, values in totals.resampled().items():
        assert interval(values) == pytest.approx((totals.figures()[key],) * 2)


def test_photos_are_grouped_by_size_and_by_contact_with_the_border():
    tiny, large, touching = pair(0, side=4), pair(1, side=15), pair(2, side=15, corner=0)
    faint = np.full((20, 20), 51, np.uint8)
    faint[:10] = 0
    empty = faint, np.zeros((20, 20), bool)
    totals = Totals.of([("", score_photo(*one)) for one in (tiny, large, touching, empty)], 0)
    assert totals.count("small") == 0
    assert totals.figures("tiny") == score_pairs([tiny])
    assert totals.figures("large") == score_pairs([large, touching])
    assert totals.figures("touching") == score_pairs([touching])
    assert totals.figures("clear") == score_pairs([tiny, large])
    assert totals.false_alarm() == pytest.approx(0.1)


def test_no_photos_have_no_figures():
    with pytest.raises(ValueError, match="no photos"):
        score_pairs([])
