"""Mattes for cut-outs, against the paper's equations and against drawn hair."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from pictures import opened
from saliency_core.inputs.photos import as_photo
from saliency_core.inputs.strips import whole
from saliency_core.models.base import Prediction
from saliency_core.models.compact import CompactMap
from saliency_core.rendering import closed_form, kept
from saliency_core.rendering.cutout import cut_out
from saliency_core.rendering.matte import matte_of
from saliency_core.rendering.options import output_options
from saliency_core.rendering.pictures import render_photo

FUR, SKY = np.array([190, 120, 50]), np.array([60, 120, 200])


def matting_laplacian(pixels):
    """Eq. 12 of Levin, Lischinski and Weiss."""
    height, width = pixels.shape[:2]
    numbers = np.arange(height * width).reshape(height, width)
    matrix = np.zeros((numbers.size, numbers.size))
    for window in np.lib.stride_tricks.sliding_window_view(numbers, (3, 3)).reshape(-1, 9):
        colours = pixels.reshape(-1, 3)[window] / 255
        spread = np.linalg.inv(np.cov(colours.T, bias=True) + closed_form.RIDGE / 9 * np.eye(3))
        colours -= colours.mean(axis=0)
        matrix[np.ix_(window, window)] += np.eye(9) - (1 + colours @ spread @ colours.T) / 9
    return matrix


def furry(side=400):
    """A ball with short hairs, its true alpha, and a map with a smooth outline round them."""
    random, alpha = np.random.default_rng(0), np.zeros((1600, 1600), np.uint8)
    for angle in random.uniform(0, 2 * np.pi, 300):
        tip = 800 + random.uniform(440, 455) * np.array([np.cos(angle), np.sin(angle)])
        cv2.line(alpha, (800, 800), tip.astype(int), 255, 4)
    alpha = cv2.GaussianBlur(cv2.circle(alpha, (800, 800), 430, 255, -1), (0, 0), 1)
    alpha = cv2.resize(alpha, (side, side), interpolation=cv2.INTER_AREA)
    share = alpha[..., None] / 255
    pixels = share * FUR + (1 - share) * SKY + random.normal(0, 1, (side, side, 3))
    outline = cv2.GaussianBlur(alpha, (0, 0), side / 80) > 70
    saliency = cv2.GaussianBlur(outline * np.uint8(255), (0, 0), side / 400)
    return np.rint(pixels).astype(np.uint8), alpha, saliency


@given(st.integers(0, 280), st.integers(3, 9), st.integers(3, 9))
def test_the_solver_finds_the_minimum_of_the_papers_cost(place, height, width):
    random = np.random.default_rng(place)
    pixels = data.chelsea()[place:, place:][:height, :width]
    alpha, guess = random.random((2, height, width))
    unknown = random.random((height, width)) < 0.7
    rows, free = matting_laplacian(pixels)[unknown.ravel()], unknown.ravel()
    expected = np.linalg.solve(
        rows[:, free] + 0.01 * np.eye(len(rows)),
        0.01 * guess[unknown] - rows[:, ~free] @ alpha[~unknown],
    )
    found = closed_form.solve(pixels, alpha, unknown, guess[unknown], 0.01, steps=300)
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("side", [400, 1600])
def test_hairs_that_the_map_runs_together_get_their_alpha_and_their_colour(side):
    pixels, alpha, saliency = furry(side)
    plain, ours = (whole(cut_out(pixels, saliency, None, edge=x)) for x in ("soft", "matte"))
    before, after = (cv2.norm(x[..., 3], alpha, cv2.NORM_L1) for x in (plain, ours))
    assert after < before / 3
    thin = (ours[..., 3] > 60) & (ours[..., 3] < 200)
    assert np.abs(ours[thin, :3] - FUR).mean() < np.abs(pixels[thin] - FUR).mean() / 3
    assert not ours[ours[..., 3] == 0].any()


def test_an_edge_between_like_colours_stays_hard():
    pixels = np.dstack([data.gravel()] * 3)
    saliency = cv2.circle(np.zeros((512, 512), np.uint8), (256, 256), 150, 255, -1)
    np.testing.assert_array_equal(matte_of(pixels, saliency), saliency)


def test_a_stripe_behind_the_subject_stays_out_though_it_has_its_colour():
    pixels, saliency = np.full((600, 600, 3), 240, np.uint8), np.zeros((600, 600), np.uint8)
    pixels[100:500, 100:500], saliency[100:500, 100:500], pixels[:100, 296:304] = 40, 255, 40
    assert not matte_of(pixels, saliency)[:95].any()


def test_thin_strokes_of_any_colour_stay_opaque():
    pixels, saliency = np.full((300, 400, 3), 255, np.uint8), np.zeros((300, 400), np.uint8)
    for ink, box in (((0, 0, 90), np.s_[60:240, 60:200]), ((255, 220, 0), np.s_[60:240, 206:209])):
        pixels[box], saliency[box] = ink, 255
    assert cv2.norm(matte_of(pixels, saliency), saliency, cv2.NORM_INF) < 26


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 500), (500, 1), (40, 30_000), (90, 70)])
@pytest.mark.parametrize("level", [0, 255])
def test_a_map_with_no_outline_is_its_own_matte(shape, level):
    pixels = cv2.resize(data.chelsea(), shape[::-1])
    saliency = np.full(shape, level, np.uint8)
    np.testing.assert_array_equal(matte_of(pixels, saliency), saliency)


@pytest.mark.parametrize("options", [{}, {"trim": 0.1}, {"max_size": 200}])
def test_a_kept_prediction_gives_the_same_matte_and_the_map_has_none(options):
    pixels, _, saliency = furry()
    photo, chosen = as_photo(pixels), output_options(save="map,cutout", **options)

    def pictures(prediction):
        files = render_photo({"model": "m"}, "a", photo, prediction, chosen).files
        return [np.asarray(opened(file)) for _, file in sorted(files.items())]

    compact = CompactMap.of(saliency / 255, guided=True, matte=True)
    fresh = Prediction(compact.enlarged(pixels), 1, compact)
    again = kept.from_bytes(kept.to_bytes(fresh, photo.padding)).for_photo(photo)
    cutout, its_map = pictures(fresh)
    plain, same_map = pictures(replace(fresh, compact=replace(compact, matte=False)))
    np.testing.assert_array_equal(pictures(again)[0], cutout)
    np.testing.assert_array_equal(its_map, same_map)
    assert not np.array_equal(cutout, plain)
