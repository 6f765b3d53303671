import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist

from oracle import oracle_figures
from saliency_core.metrics.boundary import boundary_f
from saliency_core.metrics.photo import score_photo
from saliency_core.metrics.totals import Totals, score_pairs
from support import shared


def assert_parity(pairs):
    figures, curves = oracle_figures(pairs)
    totals = Totals.of((("", score_photo(*pair)) for pair in pairs), resamples=0)
    ours = totals.figures()
    assert {key: ours[key] for key in figures} == pytest.approx(figures, abs=1e-5)
    for key, curve in curves.items():
        np.testing.assert_allclose(totals.curves()[key], curve, atol=1e-8)


def blobs(rng, shape, smoothing):
    field = ndimage.gaussian_filter(rng.normal(size=shape), smoothing)
    return field > np.quantile(field, rng.uniform(0.3, 0.9))


def square(size=40, rows=slice(10, 25), columns=slice(8, 30)):
    mask = np.zeros((size, size), bool)
    mask[rows, columns] = True
    return mask


def test_each_real_map_scores_as_in_pysodmetrics():
    for path in sorted(shared("sod-dss-maps").iterdir())[::12]:
        mask = Image.open(shared("sod") / "masks" / path.name).convert("L")
        assert_parity([(np.asarray(Image.open(path).convert("L")), np.asarray(mask) > 128)])


@settings(max_examples=120)
@example(seed=150, shape=(8, 8), smoothing=4, low=3, span=39)  # twice the mean is a level
@given(
    seed=st.integers(0, 2**32 - 1),
    shape=st.tuples(st.integers(8, 70), st.integers(8, 70)),
    smoothing=st.sampled_from([0, 1, 4]),
    low=st.integers(0, 200),
    span=st.integers(20, 255),
)
def test_generated_maps_score_as_in_pysodmetrics(seed, shape, smoothing, low, span):
    rng = np.random.default_rng(seed)
    mask = blobs(rng, shape, smoothing)
    mask[-1], mask[:, -1], mask[2, 2] = False, False, True
    guess = rng.uniform(-0.5, 1) * mask + rng.random(shape)
    guess = (guess - guess.min()) / np.ptp(guess)
    span = min(span, 255 - low)
    assert_parity([(np.rint(low + guess * span).astype(np.uint8), mask)])


@pytest.mark.parametrize("mask", [square(), square() & False, square() | True])
@pytest.mark.parametrize("level", [0, 77, 200, 255, None])
def test_flat_maps_and_flat_masks_score_as_in_pysodmetrics(mask, level):
    noise = np.random.default_rng(0).integers(0, 256, mask.shape)
    assert_parity([(np.full(mask.shape, noise if level is None else level, np.uint8), mask)])


@pytest.mark.parametrize("alarm", [np.s_[:0], np.s_[160:190, 230:260], np.s_[:20, 380:]])
def test_a_small_object_in_a_dark_map_scores_as_in_pysodmetrics(alarm):
    mask = square(400, slice(180, 200), slice(150, 175))
    saliency = np.full(mask.shape, 9, np.uint8)
    saliency[185:199, 152:170], saliency[alarm] = 250, 10
    assert_parity([(saliency, mask)])


def test_a_long_picture_scores_as_in_pysodmetrics():
    rng = np.random.default_rng(1)
    mask = blobs(rng, (12, 9000), 6)
    assert_parity([(rng.integers(0, 256, mask.shape, np.uint8), mask)])


@pytest.mark.parametrize(
    "mask", [square(), square(rows=39), square(columns=39), square(40, 39, 39)]
)
def test_a_perfect_map_is_perfect_even_in_the_last_row_or_column(mask):
    figures = score_pairs([(mask * np.uint8(255), mask)])
    assert figures["mae"] == 0
    for key in ("max_f", "adaptive_f", "weighted_f", "s_measure", "iou", "boundary_f"):
        assert figures[key] == pytest.approx(1), key


@settings(max_examples=200)
@given(st.data(), st.tuples(st.integers(1, 6), st.integers(1, 6)))
def test_no_figure_is_nan_or_out_of_range(data, shape):
    saliency, mask = data.draw(arrays(np.uint8, shape)), data.draw(arrays(bool, shape))
    for key, value in score_pairs([(saliency, mask)]).items():
        top = mask.size / max(mask.size - 1, 1) if key.endswith("_e") else 1
        assert 0 <= value <= top + 1e-6, key


def test_memory_layout_and_one_bit_masks_change_nothing():
    rng = np.random.default_rng(2)
    saliency, mask = rng.integers(0, 256, (30, 50), np.uint8), blobs(rng, (30, 50), 3)
    expected = score_pairs([(saliency, mask)])
    assert score_pairs([(np.asfortranarray(saliency), np.asfortranarray(mask))]) == expected
    assert score_pairs([(saliency, np.asarray(Image.fromarray(mask)))]) == expected


def test_scores_do_not_depend_on_where_arrays_lie_in_memory():
    rng = np.random.default_rng(4)
    saliency, mask = rng.integers(0, 256, (30, 50), np.uint8), blobs(rng, (30, 50), 5)
    clutter, seen = [], set()
    for size in range(60):
        clutter.append(np.empty(6000 + 16 * size, np.uint8))
        seen.add(tuple(score_photo(saliency, mask).scores.values()))
    assert len(seen) == 1


def test_wrong_arrays_are_refused():
    with pytest.raises(TypeError, match="uint8 map"):
        score_photo(square().astype(float), square())
    with pytest.raises(ValueError, match="one 2-D shape"):
        score_photo(np.zeros((3, 3), np.uint8), square())


@given(seed=st.integers(0, 2**32 - 1), shape=st.sampled_from([(20, 30), (9, 400), (300, 7)]))
def test_boundary_f_matches_a_comparison_of_all_pairs_of_points(seed, shape):
    rng = np.random.default_rng(seed)
    regions = blobs(rng, shape, 3), blobs(rng, shape, 3)
    outlines = [np.argwhere(one & ~ndimage.binary_erosion(one, border_value=1)) for one in regions]
    near = cdist(*outlines) <= math.ceil(0.008 * math.hypot(*shape))
    precision, recall = near.any(axis=1).mean(), near.any(axis=0).mean()
    expected = 2 * precision * recall / (precision + recall) if near.any() else 0
    assert boundary_f(*regions) == pytest.approx(expected)


def test_boundary_f_without_outlines_says_whether_the_regions_agree():
    nothing, everything = square() & False, square() | True
    assert boundary_f(nothing, nothing) == boundary_f(everything, everything) == 1
    assert boundary_f(nothing, everything) == boundary_f(nothing, square()) == 0
