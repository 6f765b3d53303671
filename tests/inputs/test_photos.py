import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile, ImageOps

from pictures import disc, saved, scene
from saliency_core.errors import PictureError
from saliency_core.inputs.photos import as_pixels, decode_photo

pillow_heif.register_heif_opener()
SCENE = np.asarray(scene())
GREY = np.asarray(scene().convert("L"))
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "HEIF"]


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_the_picture(format):
    assert distance(decode_photo(saved(scene(), format)).pixels, SCENE) < 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(format, orientation):
    stored = scene()
    stored.info["exif"] = exif(orientation).tobytes()
    shown = np.asarray(ImageOps.exif_transpose(stored))
    data = saved(scene(), format, exif=exif(orientation).tobytes())
    assert distance(decode_photo(data).pixels, shown) < 4


@pytest.mark.parametrize("tags", [b"Exif\0\0garbage!", b"Exif\0\0II*\0\xff\xff\xff\x7f", exif(9)])
def test_unusable_exif_is_ignored(tags):
    assert distance(decode_photo(saved(scene(), "JPEG", exif=tags)).pixels, SCENE) < 4


@pytest.mark.parametrize(
    "data",
    [
        saved(scene().convert("CMYK"), "JPEG", quality=95),
        saved(scene().convert("CMYK"), "JPEG", quality=95, icc_profile=b"broken" * 30),
        saved(scene().convert("CMYK"), "TIFF"),
        saved(scene().quantize(), "PNG"),
        saved(scene().convert("RGBA"), "PNG"),
    ],
    ids=["cmyk", "cmyk with a broken profile", "cmyk tiff", "palette", "opaque rgba"],
)
def test_colour_modes(data):
    photo = decode_photo(data)
    assert distance(photo.pixels, SCENE) < 3
    assert photo.alpha is None
    assert photo.icc_profile is None


@pytest.mark.parametrize(
    "data",
    [
        saved(GREY),
        saved(GREY.astype(np.uint16) * 257),
        saved(GREY.astype(np.uint16) * 257, "TIFF"),
        saved((GREY.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        saved(GREY.astype(np.uint16) * 257, "PPM"),
        saved(GREY.astype(np.float32) / 255, "TIFF"),
    ],
    ids=["8-bit", "16-bit png", "16-bit tiff", "big-endian", "16-bit pgm", "float"],
)
def test_grey_is_scaled_not_clipped(data):
    assert np.array_equal(decode_photo(data).pixels, np.dstack([GREY] * 3))


def test_16_bit_colour_is_scaled():
    data = cv2.imencode(".png", SCENE[..., ::-1].astype(np.uint16) * 257)[1].tobytes()
    assert np.array_equal(decode_photo(data).pixels, SCENE)


def test_half_transparent_pixels_blend_with_white():
    pixels = np.array([[[0, 0, 0, 0], [0, 100, 200, 128], [1, 2, 3, 255]]], np.uint8)
    photo = decode_photo(saved(pixels))
    assert photo.pixels.tolist() == [[[255, 255, 255], [127, 177, 227], [1, 2, 3]]]
    assert photo.alpha.tolist() == [[0, 128, 255]]


@pytest.mark.parametrize(
    ("mode", "format", "key"),
    [
        ("P", "PNG", 0),
        ("P", "GIF", 0),
        ("L", "PNG", 0),
        ("RGB", "PNG", (0, 0, 0)),
        ("I;16", "PNG", 0),
    ],
)
def test_a_transparent_colour_is_white(mode, format, key):
    picture = Image.fromarray(disc() * np.uint8(100)).convert(mode)
    pixels = decode_photo(saved(picture, format, transparency=key)).pixels
    assert (pixels[~disc()] == 255).all()
    assert (pixels[disc()] <= 100).all()


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_the_first_frame_is_used(format):
    data = saved(scene(), format, save_all=True, append_images=[ImageOps.invert(scene())])
    assert distance(decode_photo(data).pixels, SCENE) < 4


def test_cmyk_goes_through_its_profile():
    # A press that prints L* = 50 with no hue, which is sRGB grey 119, wherever there is no black.
    ramp, identity = bytes(range(256)), np.eye(3, dtype=int).ravel() << 16
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + struct.pack(">9i", *identity)
    table += ramp * 4 + bytes([128, 128, 128, 0, 128, 128] * 8) + ramp * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    profile = header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    photo = decode_photo(saved(scene().convert("CMYK"), "JPEG", icc_profile=profile))
    assert distance(photo.pixels, np.full_like(SCENE, 119)) < 2
    assert photo.icc_profile is None


def test_only_an_rgb_profile_is_kept():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert decode_photo(saved(scene(), "JPEG", icc_profile=profile)).icc_profile == profile
    grey = profile[:16] + b"GRAY" + profile[20:]
    assert decode_photo(saved(GREY, "JPEG", icc_profile=grey)).icc_profile is None


@pytest.mark.parametrize("size", [(1, 1), (20_000, 30), (30, 20_000), (1500, 1000)])
def test_extreme_shapes(size):
    assert np.array_equal(decode_photo(saved(scene(*size), "BMP")).pixels, scene(*size))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kept", [0.05, 0.5, 0.9])
def test_a_truncated_file_fails(format, kept, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = saved(scene(), format)
    with pytest.raises(PictureError, match=r"^Truncated or damaged: "):
        decode_photo(data[: int(len(data) * kept)])


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("ending", [b"\xff\xd9", bytes(5000)], ids=["end marker", "zeros"])
def test_a_truncated_jpeg_with_something_appended_fails(mode, ending):
    data = saved(scene(320, 240).convert(mode), "JPEG", quality=95)
    with pytest.raises(PictureError, match=r"^Truncated or damaged: "):
        decode_photo(data[: len(data) * 2 // 3] + ending)


def test_a_photo_that_really_ends_in_grey_is_whole():
    pixels = SCENE.copy()
    pixels[32:] = 128
    assert distance(decode_photo(saved(pixels, "JPEG") + b"trailing video").pixels, pixels) < 4


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "Empty file"),
        (b"<html>404</html>", "Unsupported format"),
        (b"\xff\x0a" + bytes(99), "Unsupported format"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "Unsupported format"),
        (saved(scene(), "TIFF", tiffinfo={50706: b"\1\4\0\0"}), "camera raw"),
    ],
    ids=["empty", "html", "jpeg xl", "postscript", "dng preview"],
)
def test_the_cause_is_named(data, message):
    with pytest.raises(PictureError, match=message):
        decode_photo(data)


def test_heic_without_its_extra_says_what_to_install(tmp_path):
    (tmp_path / "a.heic").write_bytes(saved(scene(), "HEIF"))
    code = (
        "import sys; sys.modules['pillow_heif'] = None\n"
        "from saliency_core.inputs.photos import as_pixels; as_pixels(sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "a.heic"], capture_output=True)
    assert b"pillow-heif" in done.stderr


@pytest.mark.parametrize(
    ("size", "cause"),
    [((16_384, 12_288), "Truncated"), ((15_000, 14_000), "Too large"), ((10**5,) * 2, "Too large")],
)
def test_the_limit_is_read_from_the_header(size, cause, recwarn):
    data = saved(GREY)
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    with pytest.raises(PictureError, match=cause):
        decode_photo(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:60])
    assert not recwarn.list


@given(st.sampled_from(FORMATS[:8]), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255))))
def test_garbled_bytes_give_a_photo_or_a_picture_error(format, changes):
    data = bytearray(saved(scene(24, 16), format))
    for place, value in changes:
        data[place % len(data)] = value
    try:
        pixels = decode_photo(bytes(data)).pixels
    except PictureError:
        return
    assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


def test_as_pixels_takes_what_python_users_have(tmp_path):
    path = tmp_path / "turned.png"
    path.write_bytes(saved(scene().rotate(90, expand=True), exif=exif(6)))
    arrays = [SCENE, SCENE / 255, SCENE.astype(int), SCENE.astype(np.uint16) * 257]
    for photo in [path, str(path), Image.open(path), np.asarray(scene().convert("RGBA")), *arrays]:
        assert np.array_equal(as_pixels(photo), SCENE)
    assert np.array_equal(as_pixels(GREY)[..., 2], GREY)


@pytest.mark.parametrize("photo", [np.zeros((3, 9, 9)), np.zeros((0, 9, 3)), "no/such.jpg"])
def test_as_pixels_refuses_what_is_no_photo(photo):
    with pytest.raises(PictureError):
        as_pixels(photo)
