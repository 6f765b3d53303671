import io
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import sparse
from scipy.io import savemat
from skimage import measure

from saliency_core.errors import PictureError
from saliency_core.inputs.photos import as_pixels
from saliency_core.regions.contours import ucm
from saliency_core.regions.contours.gpb import contour_tree
from saliency_core.regions.contours.half_discs import NORMALS
from saliency_core.regions.contours.owt import side_strengths
from saliency_core.regions.contours.ucm import merge_by_contour, read_ucm, ucm_hierarchy, ucm_tree
from support import shared


def same_partition(first, second):
    pairs = np.unique(first.astype(np.int64) * (second.max() + 1) + second)
    return len(pairs) == len(np.unique(first)) == len(np.unique(second))


def assert_sound(tree, shape):
    nodes = len(tree.parent)
    assert tree.leaves.shape == shape
    assert np.array_equal(np.unique(tree.leaves), np.arange(tree.leaf_count))
    assert tree.parent[-1] == nodes - 1
    assert (tree.parent[:-1] > np.arange(nodes - 1)).all()
    assert np.array_equal(np.sort(tree.parent[:-1]), np.arange(tree.leaf_count, nodes).repeat(2))


def mat_file(**variables):
    file = io.BytesIO()
    savemat(file, variables, do_compression=True)
    return file.getvalue()


@pytest.fixture(scope="module")
def authors_ucm():
    return read_ucm((shared("bsds") / "ucm2" / "43033.mat").read_bytes())


@given(array_shapes(min_dims=2, max_dims=2, max_side=6), st.integers(0, 999))
def test_each_merge_removes_the_boundary_that_is_weakest_on_average(shape, seed):
    rng = np.random.default_rng(seed)
    labels = measure.label(rng.integers(1, 4, shape), connectivity=1).astype(np.int32) - 1
    right, below = rng.random((shape[0], shape[1] - 1)), rng.random((shape[0] - 1, shape[1]))
    hierarchy = merge_by_contour(labels, right, below)
    assert_sound(hierarchy.tree, shape)

    regions = labels.copy()
    for strength in hierarchy.strengths:
        means = {}
        for pair in combinations(np.unique(regions), 2):
            sign = (regions == pair[0]).astype(int) - (regions == pair[1])
            sides = [*right[abs(np.diff(sign)) == 2], *below[abs(np.diff(sign, axis=0)) == 2]]
            if sides:
                means[pair] = np.mean(sides)
        first, second = min(means, key=means.get)
        regions[regions == second] = first
        assert strength == pytest.approx(means[first, second])
        assert same_partition(hierarchy.threshold(strength), regions)


@pytest.mark.parametrize("orientation", range(8))
def test_an_arc_takes_the_signal_of_its_own_orientation(orientation):
    y, x = np.mgrid[:40, :40] - 19.3
    labels = (x * np.cos(NORMALS[orientation]) + y * np.sin(NORMALS[orientation]) > 0).astype("i4")
    signal = np.arange(1, 9, dtype=np.float32)[:, None, None] * np.ones((40, 40), np.float32)
    for axis, sides in zip((1, 0), side_strengths(labels, signal), strict=True):
        expected = (np.diff(labels, axis=axis) != 0) * (orientation + 1)
        assert np.array_equal(sides[4:-4, 4:-4], expected[4:-4, 4:-4])


@pytest.mark.parametrize("threshold", [0, 0.02, 0.05, 0.1])
def test_a_file_gives_the_regions_that_thresholding_it_gives(authors_ucm, threshold):
    expected = measure.label(authors_ucm <= threshold, connectivity=1)[1::2, 1::2]
    assert same_partition(ucm_hierarchy(authors_ucm).threshold(threshold + 1e-9), expected)


@pytest.mark.parametrize("shape", [(321, 481), (267, 400), (642, 962), (21, 32), (2, 3), (1, 1)])
def test_a_file_gives_the_same_regions_at_any_working_size(authors_ucm, shape):
    tree = ucm_tree(authors_ucm, shape, 100)
    assert_sound(tree, shape)
    full = ucm_hierarchy(authors_ucm).tree
    centres = [
        ((np.arange(side) + 0.5) * whole / side).astype(int)
        for side, whole in zip(shape, (321, 481), strict=True)
    ]
    assert tree.leaf_count == min(100, len(np.unique(full.leaves[np.ix_(*centres)])))
    for count in (2, 10, 60):
        expected = full.cut(count)[np.ix_(*centres)]
        assert same_partition(tree.cut(len(np.unique(expected))), expected)


def test_a_file_without_contours_is_one_leaf():
    assert ucm_tree(read_ucm(mat_file(ucm2=np.zeros((3, 3)))), (1, 1), 100).leaf_count == 1


def test_a_file_of_another_photo_is_refused(authors_ucm):
    with pytest.raises(PictureError, match="481×321"):
        ucm_tree(authors_ucm, (481, 321), 100)


BAD_FILES = {
    "empty": (b"", "damaged"),
    "text": (b"no matrix here " * 20, "damaged"),
    "truncated": (mat_file(ucm2=np.random.default_rng(0).random((41, 41)))[:-500], "damaged"),
    "hdf5": (b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM", "-v7"),
    "other name": (mat_file(ucm=np.zeros((5, 5))), "no variable"),
    "even": (mat_file(ucm2=np.zeros((4, 5))), "shape"),
    "cube": (mat_file(ucm2=np.zeros((5, 5, 3))), "shape"),
    "complex": (mat_file(ucm2=np.full((5, 5), 1j)), "real numbers"),
    "sparse": (mat_file(ucm2=sparse.csc_array((5, 5))), "real numbers"),
    "nan": (mat_file(ucm2=np.full((5, 5), np.nan)), "not finite"),
    "negative": (mat_file(ucm2=-np.eye(5)), "negative"),
    "photo-sized": (mat_file(ucm2=np.eye(5)), "doubleSize"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(name):
    data, cause = BAD_FILES[name]
    with pytest.raises(PictureError, match=cause):
        read_ucm(data)


@pytest.mark.parametrize("limit", ["MAX_UCM_PIXELS", "MAX_UCM_REGIONS"])
def test_a_file_past_a_limit_is_refused(monkeypatch, limit):
    four_regions = np.ones((5, 5))
    four_regions[1::2, 1::2] = 0
    data = mat_file(ucm2=four_regions)
    monkeypatch.setattr(ucm, limit, 4)
    assert ucm_tree(read_ucm(data), (2, 2), 100).leaf_count == 4
    monkeypatch.setattr(ucm, limit, 3)
    with pytest.raises(PictureError, match="Too large"):
        ucm_tree(read_ucm(data), (2, 2), 100)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 2), (1, 700), (5, 3), (8944, 13)])
def test_noise_of_any_shape_gives_a_sound_tree(shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    assert_sound(contour_tree(pixels, 100), shape)


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (90, 140, 30)])
def test_a_flat_photo_is_one_leaf(colour):
    assert contour_tree(np.full((50, 70, 3), colour, np.uint8), 100).leaf_count == 1


@pytest.mark.parametrize("cue", ["brightness", "colour", "texture"])
def test_one_cue_is_enough_to_split_off_a_disc(cue):
    y, x = np.mgrid[:120, :150]
    disc = np.hypot(y - 55, x - 80) < 35
    inside, outside = {
        "brightness": ([170] * 3, [90] * 3),
        "colour": ([200, 100, 100], [60, 150, 140]),
        "texture": (x[..., None] // 2 % 2 * 120, y[..., None] // 2 % 2 * 120),
    }[cue]
    noise = np.random.default_rng(0).integers(8, size=(120, 150, 3))
    halves = contour_tree((np.where(disc[..., None], inside, outside) + noise).astype("u1"), 2)
    found = halves.leaves == halves.leaves[55, 80]
    assert (found & disc).sum() / (found | disc).sum() > 0.9


@pytest.mark.parametrize("grey", [False, True])
def test_a_photo_gives_the_same_connected_leaves_every_time(grey):
    pixels = as_pixels(min((shared("duts-val") / "images").iterdir()))
    pixels = pixels[..., [1, 1, 1]] if grey else pixels
    tree, again = contour_tree(pixels, 100), contour_tree(pixels, 100)
    assert_sound(tree, pixels.shape[:2])
    for count in (100, 20):
        assert measure.label(tree.cut(count), background=-1, connectivity=1).max() == count
    assert np.array_equal(tree.leaves, again.leaves)
    assert np.array_equal(tree.parent, again.parent)
