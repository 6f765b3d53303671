"""Crops and cut-outs of real pictures, through the command."""

import io
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageCms

from pictures import saved, scene, write_files
from saliency_core.inputs.photos import decode_photo
from saliency_core.rendering.subject import best_crop, find_subject
from services import saliency
from support import shared

DATA = Path(__file__).parent / "data"
HORSE = np.asarray(Image.open(DATA / "white_on_transparent.png"))[..., 3]
COATS = {"white": (255, 255), "black": (0, 0), "grey": (128, 128), "piebald": (255, 0)}


def horse(left, right):
    levels = np.full_like(HORSE, left)
    levels[:, 230:] = right
    return np.dstack([levels] * 3 + [HORSE])


def predict(folder, *options):
    """A function from a photo's name and a kind to the picture, and the rows by name."""
    saliency("predict", folder / "in", "--out", folder / "out", *options)
    rows = {row["path"]: row for row in pq.read_table(folder / "out" / "results").to_pylist()}
    return lambda name, kind: Image.open(folder / "out" / rows[name][kind]), rows


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    shutil.copytree(DATA, folder / "in")
    write_files(folder / "in", {f"{name}.png": saved(horse(*coat)) for name, coat in COATS.items()})
    return predict(folder, "--save", "cutout,crop")


def test_a_crop_keeps_the_head_with_a_little_room(default):
    row = default[1]["portrait.jpg"]
    assert row["bbox_bottom"] - row["bbox_top"] > row["crop_bottom"] - row["crop_top"]
    assert 5 <= row["bbox_top"] - row["crop_top"] <= 20


@pytest.mark.parametrize("ratio", [Fraction(1), Fraction(16, 9)])
def test_standing_people_keep_their_heads(ratio):
    for path in sorted((shared("people") / "masks").iterdir()):
        subject = find_subject(np.asarray(Image.open(path).convert("L")))
        crop, (_, top, _, bottom) = best_crop(subject, ratio), subject.box
        assert crop.top <= top < top + (bottom - top) / 7 <= crop.bottom, path.name


@pytest.mark.parametrize("name", COATS)
def test_a_subject_of_any_colour_is_cut_from_a_transparent_ground(default, name):
    cutout = np.asarray(default[0](f"{name}.png", "cutout"))
    found, true = cutout[..., 3] > 127, HORSE > 127
    assert (found & true).sum() / (found | true).sum() > 0.9
    assert np.abs(cutout - horse(*COATS[name]).astype(int))[found, :3].mean() < 1


def test_a_crop_is_on_white_unless_that_would_leave_it_blank(default):
    assert min(default[0]("piebald.png", "crop").getpixel((2, 2))) > 250
    levels = np.asarray(default[0]("white_on_transparent.png", "crop"))
    assert 0.2 < (levels > 127).mean() < 0.4


def test_a_soft_edge_on_a_dark_ground_keeps_its_colour():
    pixels = horse(250, 250)
    pixels[..., 3] //= 2
    photo = decode_photo(saved(pixels))
    assert photo.ground == (0, 0, 0)
    assert set(np.unique(photo.pixels)) == {0, round(250 * 127 / 255)}


def test_a_green_screen_leaves_the_edge(default):
    cutout = np.asarray(default[0]("green_screen.jpg", "cutout"), int)
    soft = (cutout[..., 3] > 0) & (cutout[..., 3] < 255)

    def greenness(pixels):
        return pixels[soft, 1] - np.maximum(pixels[soft, 0], pixels[soft, 2])

    assert np.median(greenness(np.asarray(Image.open(DATA / "green_screen.jpg"), int))) > 40
    assert np.median(greenness(cutout)) < 0
    assert (greenness(cutout) > 100).mean() < 0.02


@pytest.mark.parametrize("format", ["png", "jpg", "webp"])
def test_the_background_shows_as_asked_and_dpi_is_kept(tmp_path, format):
    turned, stated = Image.Exif(), Image.Exif()
    turned[274] = 6
    stated.update({282: 100, 283: 100, 296: 3})
    photos = {
        "p3.jpg": ((DATA / "display_p3_300dpi.jpg").read_bytes(), (300, 300)),
        "scan.png": (saved(scene(), dpi=(600, 600)), (600, 600)),
        "fax.tif": (saved(scene(), "TIFF", dpi=(204, 98), tiffinfo={274: 6}), (98, 204)),
        "turned.jpg": (saved(scene(), "JPEG", dpi=(300, 150), exif=turned), (150, 300)),
        "centimetres.webp": (saved(scene(), "WEBP", exif=stated), (254, 254)),
        "unstated.jpg": (saved(scene(), "JPEG", exif=turned), None),
        "unstated.tif": (saved(scene(), "TIFF"), None),
    }
    write_files(tmp_path / "in", {name: data for name, (data, _) in photos.items()})
    options = ("--model", "hs", "--background", "2ea043", "--format", format, "--max-size", 90)
    picture, _ = predict(tmp_path, "--save", "cutout,crop", *options)
    for name, (_, dpi) in photos.items():
        for each in picture(name, "cutout"), picture(name, "crop"):
            tags = each.getexif()
            found = (tags[282], tags[283]) if tags else each.info.get("dpi")
            assert (found and tuple(map(round, found))) == dpi, name
    cutout = picture("p3.jpg", "cutout")
    profile = io.BytesIO(cutout.info["icc_profile"])
    shown = ImageCms.profileToProfile(cutout, profile, ImageCms.createProfile("sRGB"))
    colour = np.median(np.asarray(shown)[:, :4], axis=(0, 1))
    assert np.abs(colour - (0x2E, 0xA0, 0x43)).max() <= (2 if format == "png" else 6)
