import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import linalg, ndimage, sparse

from saliency_core.regions.contours import spectral
from saliency_core.regions.contours.gpb import local_pb, thinned
from saliency_core.regions.contours.half_discs import (
    NORMALS,
    half_disc_gradient,
    histogram_planes,
    sharpened,
)
from saliency_core.regions.contours.textons import TEXTON_COUNT, textons


def counted_gradient(labels, radius, normal, bins):
    """χ² as the paper writes it, from the histograms of each half-disc counted one by one."""
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    disc = x**2 + y**2 <= radius**2
    # The slight turn gives each pixel of the diameter a side, and leaves out the centre.
    side = x * np.cos(normal - 1e-6) + y * np.sin(normal - 1e-6)
    padded = np.pad(labels, radius, "symmetric")
    distances = np.zeros(labels.shape)
    for row, column in np.ndindex(labels.shape):
        window = padded[row : row + 2 * radius + 1, column : column + 2 * radius + 1]
        g, h = (
            np.bincount(window[half], minlength=bins) / half.sum()
            for half in (disc & (side > 0), disc & (side < 0))
        )
        distances[row, column] = ((g - h) ** 2 / np.maximum(g + h, 1e-12)).sum() / 2
    return distances


@given(
    array_shapes(min_dims=2, max_dims=2, max_side=20),
    st.sampled_from([3, 5, 8]),
    st.integers(0, 7),
    st.integers(1, 9),
)
def test_the_gradient_is_chi_squared_between_half_discs(shape, radius, orientation, bins):
    labels = np.random.default_rng(bins).integers(bins, size=shape, dtype=np.uint8)
    gradient = half_disc_gradient(histogram_planes(labels, bins), radius)
    expected = counted_gradient(labels, radius, NORMALS[orientation], bins)
    np.testing.assert_allclose(gradient[orientation], expected, atol=1e-5)


def test_spreading_a_label_smooths_its_histogram():
    planes = histogram_planes(np.full((1, 1), 12, np.uint8), 25, spread=2.5)
    smoothed = np.rint(255 * ndimage.gaussian_filter1d(np.eye(25)[12], 2.5))
    assert np.array_equal(planes.ravel(), smoothed[smoothed > 0])


def test_sharpening_keeps_a_parabola_across_the_contour():
    y, x = np.mgrid[-12:13, -12:13]
    parabolas = np.float32([400 - (x * np.cos(n) + y * np.sin(n) - 2) ** 2 for n in NORMALS])
    inner = np.s_[:, 5:-5, 5:-5]
    np.testing.assert_allclose(sharpened(parabolas, 5)[inner], parabolas[inner], atol=1e-2)


def test_sharpening_joins_a_double_peak():
    gradient = np.zeros((8, 9, 21), np.float32)
    gradient[0, :, [9, 11]] = 1
    assert sharpened(gradient, 5)[0, 4].argmax() == 10


@pytest.mark.parametrize("orientation", range(8))
def test_an_edge_is_found_in_its_place_and_orientation(orientation):
    y, x = np.mgrid[:64, :64] - 31.5
    across = x * np.cos(NORMALS[orientation]) + y * np.sin(NORMALS[orientation])
    pixels = np.where(across[..., None] > 0, np.uint8([200, 40, 40]), np.uint8([20, 60, 160]))
    multiscale = local_pb(pixels)[0]
    middle = np.hypot(x, y) < 15
    assert multiscale[:, middle & (abs(across) < 1)].mean(axis=1).argmax() == orientation
    ridge = middle & (thinned(multiscale) > multiscale.max() / 2)
    assert ridge.sum() >= 20
    assert abs(across[ridge]).max() < 1.5


def test_textons_tell_stripes_apart_by_direction_alone():
    y, x = np.mgrid[:40, :80]
    labels = textons((np.where(x < 40, x, y) // 2 % 2 * 200).astype(np.uint8))
    assert labels.max() < TEXTON_COUNT
    assert not set(labels[6:-6, 6:34].ravel()) & set(labels[6:-6, 46:-6].ravel())


def test_affinity_falls_only_across_a_contour_even_a_diagonal_one():
    affinity = spectral.grid_affinity(np.eye(16, k=1) * 0.3).reshape(6, 6, 7, 7)
    y, x = np.mgrid[3:10, 3:10]
    np.testing.assert_allclose(affinity[2, 2][x > y], np.exp(-3), rtol=1e-6)
    assert (affinity[2, 2][x < y] == 1).all()
    assert not affinity[0, 0, :3].any()


@pytest.mark.parametrize("size", [2, 30, 400])
def test_eigenvectors_are_those_of_a_dense_solver(size):
    rng = np.random.default_rng(size)
    graph = sum(np.diag(rng.uniform(0.01, 1, size - k), k) for k in (0, 1, size // 20))
    graph += graph.T
    degrees = np.diag(graph.sum(axis=1))
    expected_values, expected = linalg.eigh(degrees - graph, degrees)
    values, vectors = spectral.smallest_eigenvectors(sparse.csr_array(graph), 16)
    np.testing.assert_allclose(values, expected_values[1:17], rtol=1e-4)
    np.testing.assert_allclose(abs(vectors), abs(expected[:, 1:17]), atol=1e-3)


def test_the_spectral_term_prefers_a_closed_contour_to_a_stray_one():
    contours = np.zeros((90, 120), np.float32)
    contours[:, 40] = contours[41:50, 85] = 0.6
    across = spectral.spectral_gradient(contours)[0, 45]
    assert abs(across.argmax() - 40) <= 1
    assert across[40] > 3 * across[80:90].max()


def test_the_grid_leaves_no_ripple_in_the_spectral_term():
    across = spectral.spectral_gradient(np.zeros((60, 600), np.float32))[0, 30, 20:-20]
    phases = [across[phase :: spectral.STRIDE].mean() for phase in range(spectral.STRIDE)]
    assert np.ptp(phases) < 0.005 * across.mean()
