"""Exact sizes, one subject, the crop's mask, and subjects that the photo cuts off."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pictures import saved
from saliency_core.errors import UsageError
from saliency_core.inputs.photos import Photo
from saliency_core.inputs.strips import whole
from saliency_core.rendering.corrections import corrected
from saliency_core.rendering.options import output_options
from saliency_core.rendering.pictures import Renderer


def renderer(*boxes, **options):
    """Of a photo that is white in these boxes of left, top, right and bottom, and so is its map."""
    mask = np.zeros((200, 300), np.uint8)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = 255
    photo = Photo(np.dstack([mask] * 3))
    return Renderer(photo, corrected(photo, saved(mask)), output_options(**options))


def picture(made, kind):
    return whole(made.picture(kind, made.shapes(kind)[0]))


def extent(pixels):
    ys, xs = np.nonzero(pixels > 127)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@given(st.integers(40, 700), st.integers(40, 700))
def test_an_exact_size_is_that_of_crops_their_masks_and_trimmed_cut_outs(width, height):
    options = {"save": "crop,crop-mask,cutout", "trim": 0.1, "size": f"{width}x{height}"}
    made = renderer((90, 60, 150, 140), **options)
    crop, mask, cutout = (picture(made, kind) for kind in ("crop", "crop-mask", "cutout"))
    assert crop.shape[:2] == mask.shape == cutout.shape[:2] == (height, width)
    assert np.array_equal(mask > 0, crop[..., 0] > 127)


@pytest.mark.parametrize(
    "options",
    [
        {"size": "0x5"},
        {"size": "1080x"},
        {"size": "99999x5"},
        {"size": "1080x1350", "aspect": "1:1"},
        {"save": "photo,mask", "max_size": 100},
    ],
)
def test_sizes_that_cannot_be_met_are_refused(options):
    with pytest.raises(UsageError, match="size"):
        output_options(**{"save": "crop"} | options)


def test_a_size_from_the_command_line_is_the_same_option_as_a_number():
    assert output_options(save="crop", size="512") == output_options(save="crop", size=512)
    assert output_options(save="crop", size="8×10", aspect="4:5").shapes[0].size == (8, 10)


def test_the_largest_object_alone_gives_the_pictures_and_the_table_still_counts_all():
    product, options = (30, 60, 110, 140), {"save": "cutout,crop", "trim": 0.1}
    both = renderer(product, (180, 20, 215, 100), objects="largest", **options)
    alone = renderer(product, **options)
    for kind in ("mask", "cutout", "crop-mask"):
        assert np.array_equal(picture(both, kind), picture(alone, kind))
    assert extent(picture(both, "map")) == [30, 20, 215, 140]
    assert (both.row({})["objects"], both.row({})["crop_left"]) == (2, alone.row({})["crop_left"])


@pytest.mark.parametrize(
    ("box", "against"),
    [
        ((100, 50, 200, 150), []),
        ((100, 120, 220, 200), [3]),
        ((0, 50, 40, 150), [0]),
        ((240, 0, 300, 50), [1, 2]),
        ((120, 0, 180, 200), [1, 3]),
        ((0, 150, 300, 200), [0, 2, 3]),
    ],
)
@pytest.mark.parametrize("size", [None, "400x500"])
def test_a_subject_stays_against_the_sides_where_the_photo_cuts_it_off(box, against, size):
    alpha = picture(renderer(box, save="cutout", trim=0.1, size=size), "cutout")[..., 3]
    gaps = np.abs(np.subtract(extent(alpha), [0, 0, *alpha.shape[::-1]]))
    assert np.flatnonzero(gaps == 0).tolist() == against
