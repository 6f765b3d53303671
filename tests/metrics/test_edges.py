"""The measures of edges, each against a plain reading of its definition."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from saliency_core.metrics.photo import score_photo
from scoring import evaluated, save
from support import shared


def gradient(alpha, sigma=1.4):
    """Rhemann et al.'s `gaussgradient`, with its whole two-dimensional kernel."""
    reach = math.ceil(sigma * math.sqrt(-2 * math.log(math.sqrt(2 * math.pi) * sigma * 0.01)))
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    kernel = -x * np.exp(-(x**2 + y**2) / (2 * sigma**2))
    kernel /= np.sqrt((kernel**2).sum())
    return np.hypot(*(ndimage.convolve(alpha, each, mode="nearest") for each in (kernel, kernel.T)))


def expected(saliency, matte):
    width = max(1, round(0.02 * math.hypot(*matte.shape)))
    chosen = (saliency - saliency.min()) / np.ptp(saliency) > 0.5
    ours, theirs = (
        region & (ndimage.distance_transform_cdt(np.pad(region, 1))[1:-1, 1:-1] <= width)
        for region in (chosen, matte > 128)
    )
    alpha, truth = saliency / 255, matte / 255
    return {
        "boundary_iou": (ours & theirs).sum() / (ours | theirs).sum(),
        "sad": np.abs(alpha - truth).sum() / 1000,
        "mse": ((alpha - truth) ** 2).mean(),
        "gradient_error": ((gradient(alpha) - gradient(truth)) ** 2).sum() / 1000,
    }


@settings(max_examples=40)
@given(st.integers(0, 2**32 - 1), st.sampled_from([(1, 9), (3, 2), (60, 90), (200, 17)]))
def test_generated_mattes(seed, shape):
    fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, *shape)), (0, 4, 4)
    )
    saliency, matte = (np.rint(255 * (x - x.min()) / np.ptp(x)).astype(np.uint8) for x in fields)
    scores = score_photo(saliency, matte > 128, matte=matte).scores
    for key, value in expected(saliency, matte).items():
        assert scores[key] == pytest.approx(value, rel=1e-4, abs=1e-8), key


@pytest.mark.parametrize("form", ["grey", "cut-out", "range"])
def test_a_true_matte_is_scored_as_soft(tmp_path, form):
    matte = np.array(Image.open(min((shared("mattes") / "masks").iterdir())).convert("L"))
    saliency = np.roll(ndimage.uniform_filter(matte, 5), 3, axis=1)
    save(tmp_path / "maps/x.png", saliency)
    save(tmp_path / "masks/x.png", np.dstack([saliency, matte]) if form == "cut-out" else matte)
    foreground = "129-255" if form == "range" else None
    figures = evaluated(tmp_path / "maps", tmp_path / "masks", foreground=foreground).figures
    for key, value in expected(saliency, matte).items():
        assert figures[key] == pytest.approx(value, rel=1e-4), key
