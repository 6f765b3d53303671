import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from skimage.color import rgb2luv

from pictures import disc, scene
from saliency_core.inputs.masks import decode_mask
from saliency_core.inputs.photos import as_pixels
from saliency_core.metrics.totals import score_pairs
from saliency_core.models.hs import Choices, HierarchicalSaliency, scaled_thresholds
from saliency_core.models.hs_equations import infer, local_contrast
from saliency_core.models.loading import load_model
from support import shared

MODEL = load_model("hs")
WEIGHTS = st.floats(0.05, 100)


def contrast_by_definition(colours, centres, areas, variance):
    nearness = np.exp(-cdist(centres, centres, "sqeuclidean") / variance)
    return nearness * cdist(colours, colours) @ areas


def minimum_by_linear_solve(cues, parents, confidence, consistency):
    """Eq. 5 as least squares, with one row for each term of Eq. 6 and Eq. 7."""
    starts = np.cumsum([0, *map(len, cues)])
    unit = np.eye(starts[-1])
    beta = np.sqrt(np.repeat(confidence, np.diff(starts)))
    rows = [beta[:, None] * unit] + [
        np.sqrt(link) * (unit[starts[layer] : starts[layer + 1]] - unit[starts[layer + 1] + parent])
        for layer, (parent, link) in enumerate(zip(parents, consistency, strict=True))
    ]
    terms = np.vstack(rows)
    return np.linalg.solve(terms.T @ terms, beta**2 * np.concatenate(cues))


@pytest.fixture(scope="module")
def photo():
    return as_pixels(min((shared("duts-val") / "images").iterdir()))


@given(st.integers(1, 70), st.sampled_from([0.01, 0.12, 0.68, 1.32]), st.integers(0, 999))
def test_contrast_follows_equation_2(count, variance, seed):
    random = np.random.default_rng(seed)
    regions = 100 * random.random((count, 3)), random.random((count, 2)), random.random(count)
    np.testing.assert_allclose(
        local_contrast(*regions, variance),
        contrast_by_definition(*regions, variance),
        rtol=1e-3,
        atol=1e-3,
    )


@given(st.tuples(WEIGHTS, WEIGHTS, WEIGHTS), st.tuples(WEIGHTS, WEIGHTS), st.integers(0, 999))
def test_two_passes_reach_the_exact_minimum(confidence, consistency, seed):
    random = np.random.default_rng(seed)
    counts = np.sort(random.integers(1, 30, 3))[::-1]
    cues = [random.random(count) for count in counts]
    parents = [
        random.permutation(np.r_[:upper, random.integers(0, upper, lower - upper)])
        for lower, upper in pairwise(counts)
    ]
    problem = cues, parents, confidence, consistency
    np.testing.assert_allclose(np.concatenate(infer(*problem)), minimum_by_linear_solve(*problem))


def test_a_photo_s_cues_and_map_follow_from_its_layers_pixel_by_pixel(photo):
    trace = MODEL.trace(np.ascontiguousarray(photo[::2, ::2]))
    colour = rgb2luv(trace.pixels)
    place = (np.moveaxis(np.indices(trace.leaves.shape), 0, -1) + 0.5) / trace.leaves.shape
    central = np.exp(-9 * ((place - 0.5) ** 2).sum(-1))
    labels, cues = [layer.labels for layer in trace.layers], []
    for layer, label_map, threshold in zip(trace.layers, labels, (3, 17, 33), strict=True):
        masks = [label_map == label for label in range(label_map.max() + 1)]
        colours, centres, location = (
            np.array([plane[mask].mean(0) for mask in masks]) for plane in (colour, place, central)
        )
        areas = np.bincount(label_map.ravel())
        contrast = contrast_by_definition(colours, centres, areas, 0.04 * threshold)
        cues.append(contrast / contrast.max() * location)
        np.testing.assert_allclose(layer.cue_map, cues[-1][label_map], atol=2e-3)

    parents = [
        upper.flat[np.unique(lower, return_index=True)[1]] for lower, upper in pairwise(labels)
    ]
    choices = MODEL.choices
    exact = minimum_by_linear_solve(cues, parents, choices.confidence, choices.consistency)
    exact = exact[labels[0]] - exact[labels[0]].min()
    exact = (exact - choices.black_level * exact.mean()).clip(0)
    np.testing.assert_allclose(trace.map, exact / exact.max(), atol=3e-3)


def test_thresholds_are_the_paper_s_at_its_size_and_scale_with_the_photo():
    assert scaled_thresholds(300, 400) == scaled_thresholds(400, 300) == [3, 17, 33]
    assert scaled_thresholds(150, 200) == [1.5, 8.5, 16.5]


def test_sod_scores_as_documented():
    sod = shared("sod")
    figures = score_pairs(
        (
            np.rint(255 * MODEL.predict(path)).astype(np.uint8),
            decode_mask((sod / "masks" / f"{path.stem}.png").read_bytes()),
        )
        for path in (sod / "images").iterdir()
    )
    assert figures["max_f"] == pytest.approx(0.606, abs=0.005)
    assert figures["mae"] == pytest.approx(0.275, abs=0.005)


@pytest.mark.parametrize("size", [(96, 64), (300, 400), (2400, 1600)])
def test_an_object_is_found_at_any_size(size):
    found, truth = MODEL.predict(scene(*size)) > 0.5, disc(*size)
    assert (found & truth).sum() / (found | truth).sum() > 0.9


def test_an_object_that_fills_most_of_a_plain_background_is_not_inverted():
    pixels = np.full((200, 200, 3), 255, np.uint8)
    pixels[20:180, 20:180] = (30, 60, 150)
    saliency = MODEL.predict(pixels)
    assert saliency[25:175, 25:175].min() > 0.9
    assert saliency[:15].max() < 0.1


def test_a_thin_strip_keeps_its_object():
    pixels = np.full((30, 20_000, 3), 200, np.uint8)
    pixels[:, 9_000:10_000] = (200, 0, 0)
    trace = MODEL.trace(pixels)
    assert trace.layers[-1].labels.max() > 0
    assert (trace.map > 0.5).mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (2, 2), (8, 8), (30, 20_000)])
def test_any_shape_gives_a_map_of_that_shape(shape):
    saliency = MODEL.predict(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    assert (saliency.shape, saliency.dtype) == (shape, np.float32)
    assert 0 <= saliency.min() <= saliency.max() <= 1


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (17, 130, 201)])
@pytest.mark.parametrize("shape", [(1, 1), (37, 53), (601, 803)])
def test_nothing_stands_out_of_a_flat_photo(shape, colour):
    assert not MODEL.predict(np.full((*shape, 3), colour, np.uint8)).any()


def test_the_work_handed_on_is_bounded():
    for part in MODEL.prepare(np.asarray(scene(3000, 2000))).for_finish:
        assert part.shape[0] * part.shape[1] < 1.01 * Choices().working_area


def test_the_id_names_the_choices():
    assert MODEL.id == HierarchicalSaliency().id != HierarchicalSaliency(Choices(smoothing=1)).id


def test_another_process_gives_the_same_bits_without_pytorch(photo, tmp_path):
    np.save(tmp_path / "photo.npy", photo)
    script = (
        "import sys, numpy, saliency_core\n"
        "numpy.save('map.npy', saliency_core.load_model('hs').predict(numpy.load('photo.npy')))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "map.npy"), MODEL.predict(photo))
