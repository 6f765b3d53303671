"""The mattes of cut-outs, against drawn pictures whose alpha is known."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data

from pictures import opened
from saliency_core.features import refiner_graph
from saliency_core.inputs.photos import as_photo
from saliency_core.inputs.strips import whole
from saliency_core.models.base import Prediction
from saliency_core.models.compact import CompactMap
from saliency_core.rendering import kept, matte
from saliency_core.rendering.colour_clues import ColourClues
from saliency_core.rendering.cutout import cut_out
from saliency_core.rendering.matte import matte_of
from saliency_core.rendering.options import output_options
from saliency_core.rendering.pictures import render_photo
from services import saliency as run

FUR, GREEN = np.array([190, 120, 50]), np.array([30, 170, 70])


def on_green(alpha):
    share, noise = alpha[..., None] / 255, np.random.default_rng(0).normal(0, 1, (*alpha.shape, 3))
    return np.rint(share * FUR + (1 - share) * GREEN + noise).astype(np.uint8)


def furry(side=400):
    """A ball with short hairs, its true alpha, and a map with a smooth outline round them."""
    random, alpha = np.random.default_rng(0), np.zeros((1600, 1600), np.uint8)
    for angle in random.uniform(0, 2 * np.pi, 300):
        tip = 800 + random.uniform(440, 470) * np.array([np.cos(angle), np.sin(angle)])
        cv2.line(alpha, (800, 800), tip.astype(int), 255, 4)
    alpha = cv2.GaussianBlur(cv2.circle(alpha, (800, 800), 430, 255, -1), (0, 0), 1)
    alpha = cv2.resize(alpha, (side, side), interpolation=cv2.INTER_AREA)
    outline = cv2.GaussianBlur(alpha, (0, 0), side / 80) > 70
    return on_green(alpha), alpha, cv2.GaussianBlur(outline * np.uint8(255), (0, 0), side / 400)


def disc(shape, radius):
    centre = shape[1] // 2, shape[0] // 2
    return cv2.circle(np.zeros(shape, np.uint8), centre, radius, 255, -1, cv2.LINE_AA)


@pytest.fixture
def tiles(monkeypatch):
    """The area of each tile that the refiner is given."""
    areas, session = [], refiner_graph.refiner_session()

    def counting(pixels, alpha, clues):
        areas.append(alpha.size)
        return session(pixels, alpha, clues)

    monkeypatch.setattr(matte, "refiner_session", lambda: counting)
    return areas


@pytest.mark.parametrize("side", [400, 1600])
def test_hairs_that_the_map_runs_together_get_their_alpha_and_their_colour(side):
    pixels, alpha, saliency = furry(side)
    ours = whole(cut_out(pixels, saliency, None))
    assert cv2.norm(ours[..., 3], alpha, cv2.NORM_L1) < cv2.norm(saliency, alpha, cv2.NORM_L1) / 3
    thin = (ours[..., 3] > 60) & (ours[..., 3] < 200)
    assert np.abs(ours[thin, :3] - FUR).mean() < np.abs(pixels[thin] - FUR).mean() / 3
    assert not ours[ours[..., 3] == 0].any()


def test_a_strand_is_followed_far_beyond_the_map():
    body = disc((500, 800), 90)
    xs = np.arange(480, 760)
    ys = np.rint(250 + 25 * np.sin((xs - 480) / 60)).astype(int)
    alpha = cv2.polylines(body.copy(), [np.stack([xs, ys], axis=1)], False, 255, 2, cv2.LINE_AA)
    found = matte_of(on_green(alpha), cv2.GaussianBlur(body, (0, 0), 1.5))
    assert (found[ys, xs] > 127).mean() > 0.7
    assert not found[cv2.dilate(alpha, np.ones((9, 9))) == 0].any()


def test_a_gap_that_the_map_fills_is_opened():
    body = disc((400, 400), 120)
    alpha = cv2.ellipse(body.copy(), (285, 200), (22, 8), 20, 0, 360, 0, -1, cv2.LINE_AA)
    assert matte_of(on_green(alpha), cv2.GaussianBlur(body, (0, 0), 1.5))[200, 285] < 64


STUBS = pytest.mark.xfail(reason="The refiner takes very thin lines for wires.", strict=True)


@pytest.mark.parametrize("side", [500, pytest.param(1500, marks=STUBS)])
def test_a_hard_edge_stays_clean_in_front_of_lines(side):
    alpha, behind = disc((side, side), side // 3), np.full((side, side, 3), 225, np.uint8)
    for y in range(0, side, side // 12):
        cv2.line(behind, (0, y), (side, y + side // 9), (70, 70, 70), 2, cv2.LINE_AA)
    share = alpha[..., None] / 255
    pixels = np.rint(share * (90, 95, 110) + (1 - share) * behind).astype(np.uint8)
    found = matte_of(pixels, cv2.GaussianBlur(alpha, (0, 0), side / 250))
    away = cv2.morphologyEx(alpha, cv2.MORPH_GRADIENT, np.ones((7, 7))) == 0
    assert cv2.absdiff(found, alpha)[away].max() < 26


def test_thin_strokes_of_any_colour_stay():
    pixels, saliency = np.full((300, 400, 3), 255, np.uint8), np.zeros((300, 400), np.uint8)
    for ink, box in (((0, 0, 90), np.s_[60:240, 60:200]), ((255, 220, 0), np.s_[60:240, 206:209])):
        pixels[box], saliency[box] = ink, 255
    found = matte_of(pixels, saliency)
    assert found[62:238, 207].min() > 200
    assert found[:, 202:204].max() < 26


def test_a_map_that_is_grey_all_over_gives_no_ghost():
    body = disc((300, 400), 100)
    found = matte_of(data.chelsea()[:, :400], 90 + body // 3)
    assert ((found > 25) & (found < 230)).mean() < 0.05


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (1, 500), (500, 1), (40, 30_000), (90, 70)])
def test_any_shape_has_a_matte_and_a_map_with_no_outline_is_its_own(shape):
    pixels = cv2.resize(data.chelsea(), shape[::-1])
    for level in 0, 255:
        assert (matte_of(pixels, np.full(shape, level, np.uint8)) == level).all()
    half = cv2.resize(np.uint8([[0, 255], [0, 255]]), shape[::-1])
    assert whole(cut_out(pixels, half, None)).shape == (*shape, 4)


def test_the_work_follows_the_outline_and_no_tile_grows_with_the_photo(tiles):
    alpha = disc((3000, 4000), 1000)
    matte_of(np.where(alpha[..., None] > 127, np.uint8(FUR), np.uint8(GREEN)), alpha)
    assert sum(tiles) < alpha.size / 6
    assert max(tiles) < 700_000


def test_only_a_cutout_runs_the_refiner(tiles):
    pixels, _, saliency = furry()
    given = {"model": "m"}, "a", as_photo(pixels), Prediction(saliency / np.float32(255))
    render_photo(*given, output_options(save="map,mask,crop"))
    assert not tiles
    render_photo(*given, output_options(save="cutout"))
    assert tiles


def test_the_clues_know_the_backgrounds_colour_inside_the_subject():
    body = disc((400, 400), 150)
    pixels = on_green(body - disc((400, 400), 8))
    places = np.arange(400) / 400
    clues = ColourClues(pixels, body).of(pixels, places, places, is_refined=False)
    assert clues[100, 100, 1] < 128 < clues[100, 120, 1]


def test_the_graph_gives_what_pytorch_does_at_another_size():
    import torch

    from saliency_core.features.refiner import load_refiner

    pixels, _, saliency = furry()
    clues = np.random.default_rng(0).integers(0, 256, (1, 48, 104, 5), np.uint8)
    inputs = pixels[None, 60:156, :208].copy(), saliency[None, 60:156, :208].copy(), clues
    with torch.no_grad():
        expected = load_refiner(refiner_graph.WEIGHTS)(*map(torch.from_numpy, inputs))
    np.testing.assert_allclose(refiner_graph.refiner_session()(*inputs)[0], expected, atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"trim": 0.1}, {"max_size": 200}])
def test_a_kept_prediction_gives_the_same_bytes_even_with_the_old_flag_for_a_matte(options):
    pixels, _, saliency = furry()
    photo, chosen = as_photo(pixels), output_options(save="map,cutout", **options)
    compact = CompactMap.of(saliency / 255, guided=True)
    fresh = Prediction(compact.enlarged(pixels), 1, compact)
    stored = kept.to_bytes(fresh, photo.padding)
    flagged = kept.with_checksum(stored[:10] + bytes([stored[10] | 2]) + stored[11:-4])
    first, *others = (
        render_photo({"model": "m"}, "a", photo, prediction, chosen).files
        for prediction in [fresh, *(kept.from_bytes(x).for_photo(photo) for x in (stored, flagged))]
    )
    assert others == [first, first]


def test_a_fetched_refiner_needs_no_pytorch_and_gives_the_same_bytes_on_any_threads(tmp_path):
    run("fetch", "hs", "--to", tmp_path / "weights")
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported.')")
    cv2.imwrite(tmp_path / "ball.png", furry(1000)[0])
    root = Path(refiner_graph.__file__).parents[2]
    env = {"SALIENCY_WEIGHTS": "weights", "SALIENCY_CACHE": "cache"}
    env["PYTHONPATH"] = f"{tmp_path}:{root}"
    program = """import cv2, sys, saliency_core
cv2.setNumThreads(int(sys.argv[1]))
saliency_core.detect("ball.png", "hs").cutout.save(sys.argv[1] + ".png")"""
    for threads in "14":
        env["OMP_NUM_THREADS"] = threads
        run("-c", program, threads, program=[sys.executable], env=env, cwd=tmp_path)
    one, four = ((tmp_path / f"{threads}.png").read_bytes() for threads in "14")
    assert one == four
    assert len(np.unique(np.asarray(opened(one))[..., 3])) > 100


def test_converting_the_refiner_is_announced_once(tmp_path):
    program = "from saliency_flows.tasks.first_run import *; get_refiner_ready()"
    env = {"SALIENCY_CACHE": str(tmp_path)}
    first, second = (run("-c", program, program=[sys.executable], env=env).stderr for _ in "ab")
    assert "converting the edge refiner" in first
    assert "converting" not in second
