import cv2
import numpy as np
import pytest

from saliency_core.inputs.strips import whole
from saliency_core.regions.scaling import guided_rows, resize, shrink


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((10, 10), (10, 10)), ((400, 100), (200, 50)), ((1, 90_000), (1, 10_000))],
)
def test_shrinking_bounds_the_area(shape, expected):
    assert shrink(np.zeros((*shape, 3), np.uint8), 10_000).shape[:2] == expected


def test_resizing_averages_one_axis_while_it_stretches_the_other():
    stripes = np.tile(np.float32([0, 0, 0, 1]), (2, 25))
    np.testing.assert_allclose(resize(stripes, 8, 5), 0.25, atol=1e-6)


def test_guided_enlarging_matches_a_least_squares_fit_in_each_window():
    random = np.random.default_rng(0)
    large = random.integers(0, 256, (21, 26, 3), np.uint8)
    small, saliency = resize(large, 9, 11), random.random((9, 11), np.float32)
    colours = np.pad(small / 255, ((1, 1), (1, 1), (0, 0)), "reflect")
    values = np.pad(saliency, 1, "reflect")
    fit = np.zeros((9, 11, 4))
    for y, x in np.ndindex(9, 11):
        window = np.column_stack([colours[y : y + 3, x : x + 3].reshape(9, 3), np.ones(9)])
        normal = window.T @ window / 9 + np.diag([0.01, 0.01, 0.01, 0])
        fit[y, x] = np.linalg.solve(normal, window.T @ values[y : y + 3, x : x + 3].ravel() / 9)
    fit = cv2.resize(cv2.blur(fit, (3, 3)), (26, 21))
    expected = ((fit[..., :3] * large / 255).sum(axis=2) + fit[..., 3]).clip(0, 1)
    np.testing.assert_allclose(
        whole(guided_rows(saliency, small, large, 1, 0.01)), expected, atol=1e-3
    )


def test_an_edge_lands_where_the_full_photo_has_it():
    y, x = np.mgrid[:800, :800]
    disc = np.hypot(y - 400, x - 400) < 250
    large = np.where(disc[..., None], [200, 40, 40], [30, 90, 160]).astype(np.uint8)
    small_map = resize(disc.astype(np.float32), 80, 80)
    guided = whole(guided_rows(small_map, resize(large, 80, 80), large))
    assert np.abs(guided - disc).max() < 0.1 < np.abs(resize(small_map, 800, 800) - disc).max()
