import io
import json
from collections import namedtuple
from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageCms
from scipy import ndimage

from pictures import disc, members_of, opened, padded_sample, saved, scene, tar_of
from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.photos import Photo, decode_photo
from saliency_core.inputs.tar_index import index_tar
from saliency_core.inputs.tars import samples_of
from saliency_core.models.base import Prediction
from saliency_core.rendering import encoding, subject
from saliency_core.rendering.cutout import cut_out
from saliency_core.rendering.options import output_options
from saliency_core.rendering.pictures import render_photo
from saliency_core.rendering.results import SCHEMA, failed_row
from saliency_core.rendering.tars import TarWriter, render_sample

Made = namedtuple("Made", "row files")
EVERYTHING = "map,mask,cutout,crop"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def render(saliency, photo=None, confidence=None, **options):
    photo = photo or Photo(np.asarray(scene(*saliency.shape[::-1])), PROFILE)
    prediction = Prediction(saliency.astype(np.float32), confidence)
    known = {"path": "a/x.jpg", "model": "m"}
    return Made(*render_photo(known, "a/x", photo, prediction, output_options(**options))[:2])


def blocks(width, height, *boxes):
    saliency = np.zeros((height, width))
    for left, top, right, bottom in boxes:
        saliency[top:bottom, left:right] = 0.9
    return saliency


def painted(saliency):
    """A photo that shows what the map says, since a cut-out's edge follows the photo."""
    pixels = np.array(scene(*saliency.shape[::-1]))
    pixels[saliency > 0.5] = np.uint8([250, 240, 90]) - pixels[saliency > 0.5] // 8
    return Photo(pixels, PROFILE)


def box(row, name):
    return tuple(row[f"{name}_{side}"] for side in ("left", "top", "right", "bottom"))


def array(data):
    return np.asarray(opened(data))


def test_a_row_worked_by_hand():
    row, files = render(blocks(100, 50, (10, 10, 30, 30), (40, 20, 50, 40)), confidence=0.75)
    assert row == {
        **{"path": "a/x.jpg", "status": "ok", "width": 100, "height": 50, "model": "m"},
        **{"salient_share": 0.12, "objects": 2, "touches_border": False, "confidence": 0.75},
        **{"centroid_x": pytest.approx(85 / 3), "centroid_y": pytest.approx(70 / 3)},
        **{"bbox_left": 10, "bbox_top": 10, "bbox_right": 50, "bbox_bottom": 40},
        **{"crop_left": 5, "crop_top": 0, "crop_right": 55, "crop_bottom": 50},
        **{"crop_aspect": "1:1", "crop_subject_share": 1, "corrected": False, "source": None},
        "object_boxes": [
            {"left": 10, "top": 10, "right": 30, "bottom": 30, "area": 400},
            {"left": 40, "top": 20, "right": 50, "bottom": 40, "area": 200},
        ],
        "shapes": [
            {"aspect": "1:1", "left": 5, "top": 0, "right": 55, "bottom": 50, "subject_share": 1}
        ],
        "map": "maps/a/x.png",
    }
    assert list(files) == ["maps/a/x.png"]
    assert set(json.loads(json.dumps(row))) <= set(SCHEMA.names)


def test_an_empty_map_has_no_box_and_a_central_crop():
    row, files = render(blocks(100, 50), save=EVERYTHING)
    assert (row["salient_share"], row["objects"], row["touches_border"]) == (0, 0, False)
    assert not {"bbox_left", "centroid_x"} & set(row)
    assert box(row, "crop") == (25, 0, 75, 50)
    assert not array(files["cutouts/a/x.png"]).any()


@pytest.mark.parametrize("scale", [1, 29])
def test_a_speck_is_no_object_and_touches_no_border(scale):
    def row_of(*boxes):
        return render(blocks(100 * scale, 50 * scale, *(np.array(boxes) * scale))).row

    speck = row_of((60, 10, 90, 40), (0, 0, 1, 1))
    assert (speck["objects"], speck["touches_border"]) == (1, False)
    assert box(speck, "bbox") == (0, 0, 90 * scale, 40 * scale)
    second = row_of((60, 10, 90, 40), (5, 40, 15, 50))
    assert (second["objects"], second["touches_border"]) == (2, True)
    assert [each["area"] for each in second["object_boxes"]] == [900 * scale**2, 100 * scale**2]


@given(arrays(bool, st.tuples(st.integers(1, 7), st.integers(1, 7))))
def test_the_subject_agrees_with_scipy(mask):
    found = subject.find_subject(mask * np.uint8(255))
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    expected = {(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)}
    assert (len(found.objects), set(found.objects), found.share) == (count, expected, mask.mean())
    if count:
        assert found.centroid == pytest.approx(np.add(ndimage.center_of_mass(mask)[::-1], 0.5))


@given(
    st.tuples(st.integers(1, 60), st.integers(1, 60)),
    st.lists(st.tuples(*[st.integers(0, 59)] * 2, *[st.integers(1, 25)] * 2), max_size=3),
    st.fractions(Fraction(1, 5), 5, max_denominator=9),
)
def test_a_crop_is_the_largest_and_keeps_a_subject_that_fits(size, parts, ratio):
    mask = blocks(*size, *((x, y, x + w, y + h) for x, y, w, h in parts)) > 0
    found = subject.find_subject(mask * np.uint8(255))
    left, top, right, bottom = subject.best_crop(found, ratio)
    width, height = right - left, bottom - top
    assert mask[top:bottom, left:right].shape == (height, width)
    assert min(left, top) >= 0
    assert width == size[0] or height == size[1]
    assert min(abs(width - height * ratio), abs(height - width / ratio)) < 1
    most = np.lib.stride_tricks.sliding_window_view(mask, (height, width)).sum(axis=(2, 3)).max()
    if mask.any():
        kept = found.share_in(subject.Box(left, top, right, bottom))
        assert kept == pytest.approx(mask[top:bottom, left:right].sum() / mask.sum())
    if most == mask.sum():
        assert mask[top:bottom, left:right].sum() == most


@pytest.mark.parametrize(
    ("parts", "crop"),
    [
        ([(40, 10, 80, 40), (80, 24, 89, 25), (0, 0, 1, 1)], (39, 0, 89, 50)),
        ([(0, 10, 30, 40), (75, 10, 95, 30)], (0, 0, 50, 50)),
        ([(0, 20, 100, 22), (70, 0, 100, 50)], (50, 0, 100, 50)),
    ],
    ids=["a thin tail outranks a speck", "the larger of two", "the heavy end"],
)
def test_a_crop_where_not_everything_fits(parts, crop):
    saliency = blocks(100, 50, *parts)
    assert box(render(saliency).row, "crop") == crop
    assert box(render(saliency.T).row, "crop") == (crop[1], crop[0], crop[3], crop[2])


def test_a_long_subject_keeps_its_middle_if_it_lies_and_its_top_if_it_stands():
    saliency = blocks(100, 50, (10, 10, 90, 40))
    assert box(render(saliency).row, "crop") == (25, 0, 75, 50)
    assert box(render(saliency.T).row, "crop") == (0, 7, 50, 57)


def test_a_head_that_the_map_parts_from_its_body_is_kept():
    saliency = blocks(50, 120, (20, 10, 30, 20), (10, 22, 40, 115))
    assert box(render(saliency).row, "crop") == (0, 7, 50, 57)


def test_each_picture_is_what_its_name_says():
    saliency = ndimage.gaussian_filter(np.where(disc(400, 300), 0.6, 0.4), 6)
    row, files = render(saliency, save=EVERYTHING, format="png", aspect="9:16")
    picture = {kind: opened(files[row[kind]]) for kind in EVERYTHING.split(",")}
    assert [one.mode for one in picture.values()] == ["L", "L", "RGBA", "RGB"]
    assert [one.info.get("icc_profile") for one in picture.values()] == [None] * 2 + [PROFILE] * 2
    levels, mask, cutout, crop = map(np.asarray, picture.values())
    assert np.abs(levels - 255 * saliency).max() <= 0.5001
    assert np.array_equal(mask, (levels >= 128) * 255)
    assert crop.shape == (300, 169, 3)
    assert np.array_equal(crop, scene(400, 300).crop(box(row, "crop")))

    alpha = cutout[..., 3]
    assert (alpha[ndimage.binary_erosion(mask, iterations=3)] == 255).all()
    assert not cutout[~ndimage.binary_dilation(mask, iterations=3)].any()
    assert ((alpha > 0) & (alpha < 255)).sum() > 100
    inner = ndimage.binary_erosion(mask, iterations=3)
    assert np.array_equal(cutout[inner, :3], np.asarray(scene(400, 300))[inner])


def test_a_cutout_is_the_same_however_it_is_cut_into_strips():
    saliency = (255 * ndimage.gaussian_filter(disc(900, 700).astype(float), 6)).astype(np.uint8)
    rows = cut_out(np.asarray(scene(900, 700)), saliency, None)
    assert np.array_equal(np.vstack([rows[top : top + 7] for top in range(0, 700, 7)]), rows[:])


@pytest.mark.parametrize("profile", [b"", PROFILE, PROFILE * 300], ids=["none", "short", "long"])
def test_our_jpeg_is_the_one_that_pillow_writes(profile):
    pixels = np.asarray(scene(200, 120))[10:111, 30:131]
    expected = saved(pixels, "JPEG", quality=95, icc_profile=profile, dpi=(300, 150))
    assert encoding.encode_picture(pixels, "jpg", profile, (300, 150)) == expected


def test_a_cutout_keeps_a_thin_part():
    saliency = blocks(1200, 900, (600, 0, 603, 900))
    cutout = render(saliency, painted(saliency), save="cutout").files["cutouts/a/x.png"]
    assert (array(cutout)[450, 599:604, 3] > 100).tolist() == [False, True, True, True, False]


def test_a_cutout_of_a_transparent_photo_gains_no_white():
    pixels = np.array([[[9, 9, 9, 0], [20, 100, 200, 128], [1, 2, 3, 255]]], np.uint8)
    files = render(np.ones((1, 3)), decode_photo(saved(pixels)), save="cutout").files
    pixels[0, 0] = 0
    assert np.abs(array(files["cutouts/a/x.png"]) - pixels.astype(int)).max() <= 1


def test_a_background_is_what_pillow_would_put_behind():
    saliency = ndimage.gaussian_filter(disc().astype(float), 2)
    (clear,) = render(saliency, save="cutout").files.values()
    (flat,) = render(saliency, save="cutout", background="00ff80").files.values()
    expected = Image.alpha_composite(Image.new("RGBA", (96, 64), "#00ff80"), opened(clear))
    assert np.abs(array(flat) - np.asarray(expected, int)[..., :3]).max() <= 1


@pytest.mark.parametrize(
    ("format", "formats"),
    [
        (None, ["PNG", "PNG", "PNG", "JPEG"]),
        ("JPEG", ["PNG", "PNG", "JPEG", "JPEG"]),
        ("webp", ["WEBP"] * 4),
    ],
)
def test_format_and_max_size(format, formats):
    saliency = ndimage.gaussian_filter(disc().astype(float), 2)
    row, files = render(saliency, save=EVERYTHING, format=format, max_size=48, background="white")
    pictures = [opened(data) for data in files.values()]
    assert [picture.format for picture in pictures] == formats
    assert [Image.registered_extensions()["." + name.split(".")[-1]] for name in files] == formats
    assert [picture.size for picture in pictures] == [(48, 32)] * 3 + [(48, 48)]
    assert [picture.info["icc_profile"] for picture in pictures[2:]] == [PROFILE] * 2
    assert set(np.unique(pictures[1])) == {0, 255}
    assert (row["width"], row["height"]) == (96, 64)


@pytest.mark.parametrize("size", [(1, 1), (20_000, 30), (1, 500)])
@pytest.mark.parametrize("max_size", [None, 100])
def test_extreme_shapes(size, max_size):
    files = render(np.ones(size[::-1]), save=EVERYTHING, max_size=max_size, aspect="16:9").files
    cutout = array(files["cutouts/a/x.png"])
    assert max(cutout.shape[:2]) == min(max(size), max_size or 10**6)
    assert (cutout[..., 3] == 255).all()


def test_a_format_that_cannot_hold_the_picture_fails_the_photo():
    with pytest.raises(PictureError, match="--max-size"):
        render(np.ones((2, 20_000)), format="webp")


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ({"min_share": 0.25, "min_confidence": 0.5}, "ok"),
        ({"min_share": 0.26}, "filtered"),
        ({"min_confidence": 0.51}, "filtered"),
    ],
)
def test_limits_hold_back_pictures_but_not_rows(limits, status):
    row, files = render(blocks(20, 20, (0, 0, 10, 10)), confidence=0.5, **limits)
    assert (row["status"], row["salient_share"]) == (status, 0.25)
    assert bool(files) == ("map" in row) == (status == "ok")


@given(
    st.sampled_from([(), (3,), (4,)]).flatmap(
        lambda bands: arrays(np.uint8, st.tuples(*[st.integers(1, 9)] * 2, *map(st.just, bands)))
    )
)
def test_pillow_reads_our_png(pixels):
    assert np.array_equal(array(encoding.encode_png(pixels)), pixels)


def test_libpng_reads_a_png_of_many_strips():
    pixels = np.random.default_rng(0).integers(0, 256, (1100, 1400, 3), np.uint8)[:, ::2]
    data = np.frombuffer(encoding.encode_png(pixels, PROFILE), np.uint8)
    assert np.array_equal(cv2.imdecode(data, cv2.IMREAD_UNCHANGED)[..., ::-1], pixels)


def test_options_that_mean_the_same_have_one_digest():
    first = output_options(save="Crop, cutout", aspect="1920x1080", background="white")
    assert first == output_options(save=["cutout", "crop"], aspect="16/9", background="#FFF")
    assert output_options(aspect=1.5).digest == output_options(aspect="3:2").digest
    assert output_options(aspect=1.5).digest != output_options().digest


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"save": "maps"}, "not maps"),
        ({"save": ""}, "empty"),
        ({"format": "gif"}, "'png', 'jpg' or 'webp'"),
        ({"format": "jpg"}, "without loss"),
        ({"format": "jpg", "save": "cutout"}, "background"),
        ({"background": "white"}, "cutout"),
        ({"background": "whit", "save": "cutout"}, "not a colour"),
        ({"background": "#ffffff80", "save": "cutout"}, "opaque"),
        ({"aspect": "16:0"}, "16:9"),
        ({"aspect": "wide"}, "16:9"),
        ({"max_size": 0}, "max_size"),
        ({"min_share": 5}, "min_share"),
        ({"save": "none,map"}, "none alone"),
        ({"aspect": "1:1,wide"}, "'wide'"),
        ({"trim": 0.1}, "add cutout"),
        ({"size": 512, "save": "cutout"}, "max-size"),
        ({"nearest_aspect": True}, "list the shapes"),
    ],
)
def test_wrong_options_say_why(given, message):
    with pytest.raises(UsageError, match=message):
        output_options(**given)


def through_tar(members, **options):
    """Predict everything that is not white, which shows any padding that was left on."""
    file, rows, data = io.BytesIO(), [], tar_of(members)
    tar = TarWriter(file)
    for group in index_tar(io.BytesIO(data)).groups:
        (sample,) = samples_of(group, lambda start, size: data[start : start + size])
        try:
            photo = sample.decode()
        except PictureError as error:
            rows.append(failed_row(sample.name, error, "m"))
            continue
        found = Prediction((photo.pixels.min(axis=2) < 250).astype(np.float32))
        row, files, _ = render_sample({}, sample, photo, found, output_options(**options))
        tar.add(row, files)
        rows.append(row)
    tar.close()
    return rows, file.getvalue()


def test_a_tar_keeps_keys_and_captions_and_only_whole_samples():
    members = padded_sample("a", scene()) | {
        "a.mask.png": saved(disc()),
        "b.jpg": b"",
        "b.txt": b"",
    }
    members |= padded_sample("c", Image.new("RGB", (9, 9), "white"))
    rows, data = through_tar(members, save="mask,crop", min_share=0.1)
    written = members_of(data)
    assert list(written) == ["a.mask.png", "a.crop.jpg", "a.json", "a.txt", "a.input.mask.png"]
    assert [written["a.txt"], written["a.input.mask.png"]] == [
        members["a.txt"],
        members["a.mask.png"],
    ]
    assert written["a.json"].startswith(members["a.json"][:-1])
    assert [row["status"] for row in rows] == ["ok", "failed", "filtered"]
    assert rows[0]["crop"] == "a.crop.jpg"
    assert through_tar(members, save="mask,crop", min_share=0.1)[1] == data


def test_a_padded_sample_is_measured_inside_and_drawn_to_match_its_file():
    (row,), data = through_tar(padded_sample("a", scene(400, 200)), save=EVERYTHING)
    written = {name: array(data) for name, data in list(members_of(data).items())[:4]}
    real = blocks(128, 128, (0, 32, 128, 96)) > 0
    assert np.array_equal(written["a.map.png"], real * 255)
    assert np.array_equal(written["a.cutout.png"][..., 3], real * 255)
    assert written["a.crop.jpg"].shape == (64, 64, 3)
    assert (row["width"], row["height"], row["salient_share"]) == (128, 128, 1)
    assert (box(row, "bbox"), box(row, "crop")) == ((0, 32, 128, 96), (32, 32, 96, 96))
    assert (row["centroid_x"], row["centroid_y"]) == (64, 64)


@pytest.mark.parametrize(
    ("document", "member", "others"),
    [
        (None, "a.json", {}),
        (b" { } \n", "a.json", {}),
        ('\ufeff{"é": 1.10}\n'.encode(), "a.json", {"é": 1.1}),
        (b'{"saliency": 3}', "a.json", {"input_saliency": 3}),
        (b"[1]", "a.saliency.json", {}),
        (b"{no json", "a.saliency.json", {}),
    ],
)
def test_a_samples_json_gains_one_key_and_loses_nothing(document, member, others):
    members = {"a.png": saved(scene())} | ({"a.json": document} if document else {})
    (row,), data = through_tar(members, save="crop", aspect="1:1,2:1", size=40)
    written = members_of(data)
    found = json.loads(written[member])
    ours = found.pop("saliency")
    assert found == others
    assert ours["salient_share"] == row["salient_share"]
    assert list(ours["pictures"]) == ["crop_1x1", "crop_2x1"]
    for field, size in ours["pictures"].items():
        assert opened(written[f"a.{field}.jpg"]).size == (size["width"], size["height"])
    assert member == "a.json" or written["a.json"] == document


@pytest.mark.parametrize(
    ("options", "size", "subject_box"),
    [
        ({"trim": 0}, (80, 40), (0, 0, 80, 40)),
        ({"trim": 0.1}, (96, 56), (8, 8, 88, 48)),
        ({"trim": 0.1, "aspect": "1:1"}, (96, 96), (8, 28, 88, 68)),
        ({"trim": 0.1, "aspect": "1:1", "max_size": 48}, (48, 48), (4, 14, 44, 34)),
        ({"trim": 0.125, "aspect": "1:1", "size": 1000}, (1000, 1000), (100, 300, 900, 700)),
        ({"trim": 0, "size": 100}, (141, 71), (0, 0, 141, 71)),
    ],
)
@pytest.mark.parametrize("left", [2, 50], ids=["near the border", "inside"])
def test_a_trimmed_cutout_is_centred_and_leaves_a_far_speck_out(options, size, subject_box, left):
    saliency = blocks(200, 100, (left, 10, left + 80, 50), (195, 95, 197, 97))
    files = render(saliency, painted(saliency), save="cutout", **options).files
    (picture,) = map(opened, files.values())
    assert picture.size == size
    found = picture.getchannel("A").point(lambda level: 255 * (level > 127)).getbbox()
    assert np.abs(np.subtract(found, subject_box)).max() <= 1


def test_trimming_keeps_the_photos_pixels_and_a_loose_part_close_by():
    saliency = blocks(200, 100, (50, 10, 130, 50), (132, 20, 134, 22))
    (cutout,) = map(
        array, render(saliency, painted(saliency), save="cutout", trim=0).files.values()
    )
    assert cutout.shape == (40, 84, 4)
    assert np.array_equal(cutout[5:35, 5:75, :3], painted(saliency).pixels[15:45, 55:125])


@pytest.mark.parametrize(
    ("photo", "name", "size"),
    [
        ((300, 160), "16x9", (680, 384)),
        ((90, 100), "1x1", (512, 512)),
        ((60, 99), "2x3", (416, 624)),
    ],
)
def test_each_photo_falls_into_its_nearest_bucket(photo, name, size):
    options = {"aspect": ["1:1,16:9", "2:3"], "nearest_aspect": True, "size": 512}
    row, files = render(blocks(*photo, (9, 9, 40, 40)), save="crop", **options)
    assert {path: opened(data).size for path, data in files.items()} == {
        f"crops/{name}/a/x.jpg": size
    }
    left, top, right, bottom = box(row, "crop")
    assert (right - left) / (bottom - top) == pytest.approx(size[0] / size[1], rel=0.01)
    assert row["crop_aspect"] == name.replace("x", ":")
