"""Photos as scanners, editors and HDR cameras save them. Each shows the same cup."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pyarrow.parquet as pq
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin
from skimage.color import rgb2lab

from pictures import opened, saved, write_files
from saliency_core import load_model
from saliency_core.errors import PictureError
from saliency_core.inputs import decoding
from saliency_core.inputs.photos import decode_photo
from services import saliency

pillow_heif.register_heif_opener()
DATA = Path(__file__).parent / "data"
CUP = np.asarray(Image.open(DATA / "misread" / "reference.png"))
GREY = np.asarray(Image.fromarray(CUP).convert("L"))
GREY_CUP = np.dstack([GREY] * 3)
LIGHT = np.where(CUP <= 10, CUP / 255 / 12.92, ((CUP / 255 + 0.055) / 1.055) ** 2.4)
LIGHT_2020 = LIGHT @ [[0.6274, 0.0691, 0.0164], [0.3293, 0.9195, 0.0880], [0.0433, 0.0114, 0.8956]]
JPEG = saved(CUP, "JPEG", quality=95, subsampling=0)
PROGRESSIVE = saved(CUP, "JPEG", quality=95, subsampling=0, progressive=True)
VIDEO = b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(30_000)
RESTARTS = saved(CUP, "JPEG", quality=95, subsampling=0, restart_marker_rows=1)


def deep(values, bits=16, dtype=np.uint16):
    return np.rint(values / 255 * (2**bits - 1)).astype(dtype)


def tiff(values, photometric="rgb", planar=False, **settings):
    file = io.BytesIO()
    if values.ndim == 3:
        settings["planarconfig"] = "separate" if planar else "contig"
    values = np.moveaxis(values, -1, 0) if planar else values
    tifffile.imwrite(file, values, photometric=photometric, **settings)
    return file.getvalue()


def thumbnail_first():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(CUP[::8, ::8], subfiletype=1)
        writer.write(CUP)
    return file.getvalue()


def png(values, kind=b"tEXt", body=b"a\0b", checksum=None):
    """With one more chunk after the header."""
    data = imagecodecs.png_encode(np.ascontiguousarray(values))
    checksum = zlib.crc32(kind + body) if checksum is None else checksum
    chunk = struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)
    return bytes(data[:33] + chunk + data[33:])


def pq_signal():
    power = (LIGHT_2020 * 203 / 10_000) ** (2610 / 16384)
    return 255 * ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg_signal():
    shown = LIGHT_2020 * 203 / 1000
    scene = shown * (shown @ [0.2627, 0.678, 0.0593] + 1e-9)[..., None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return 255 * np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def hdr_avif(signal, transfer):
    return imagecodecs.avif_encode(
        deep(signal, 10), 95, speed=10, bitspersample=10, primaries=9, transfer=transfer, matrix=9
    )


def odd_photos():
    """By name: the file, and the picture that it shows."""
    lab = rgb2lab(CUP) * (2.55, 1, 1)
    solid = np.dstack([CUP, np.full_like(GREY, 255)])
    half = np.dstack([CUP / 2, np.full_like(GREY, 128)])
    ramp = np.tile(np.arange(256, dtype=np.uint16), (3, 1))
    bright = np.where(CUP == 255, 9, CUP / 255).astype(np.float32)
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "history " * 300_000, zip=True)
    in_colour = {
        "planar_lzw.tif": tiff(deep(CUP), planar=True, compression="lzw", predictor=True),
        "planar_tiles.tif": tiff(solid, planar=True, tile=(32, 32), extrasamples=[2]),
        "planar_cmyk.tif": tiff(deep(255 - solid), "separated", planar=True),
        "big_endian.tif": tiff(deep(CUP), byteorder=">", compression="zlib"),
        "rgb10_in_16.tif": tiff(deep(CUP, 10)),
        "rgb12_in_16_planar.tif": tiff(deep(CUP, 12), planar=True),
        "rgb12.tif": tiff(deep(CUP, 12), bitspersample=12),
        "signed_bands.tif": tiff(deep(CUP, 12, np.int16), "minisblack", planar=True),
        "rgb32.tif": tiff(deep(CUP, 32, np.uint32)),
        "half_float.tif": tiff((CUP / 255).astype(np.float16)),
        "double.tif": tiff(CUP / 255, compression="zlib", predictor=True),
        "float_highlights.tif": tiff(bright),
        "five_bands.tif": tiff(np.dstack([CUP, GREY, GREY]), "minisblack"),
        "lab8.tif": tiff(np.rint(lab).astype(int).astype(np.uint8), "cielab"),
        "icclab.tif": tiff(deep(lab + np.array([0, 128, 128])), "icclab"),
        "ycbcr.tif": tiff(
            np.asarray(Image.fromarray(CUP).convert("YCbCr")), "ycbcr", subsampling=(1, 1)
        ),
        "jpeg_bigtiff.tif": tiff(CUP, compression="jpeg", bigtiff=True, byteorder=">"),
        "webp.tif": tiff(CUP, compression="webp"),
        "jpeg2000.tif": tiff(CUP, compression="jpeg2000"),
        "turned.tif": tiff(deep(np.rot90(CUP)), planar=True, extratags=[(274, "H", 1, 6)]),
        "thumbnail_first.tif": thumbnail_first(),
        "half_an_end_marker.jpg": JPEG[:-1],
        "progressive.jpg": PROGRESSIVE[:-2],
        "restarts.jpg": RESTARTS[:-2],
        "video_for_an_end_marker.jpg": JPEG[:-2] + VIDEO,
        "progressive_then_video.jpg": PROGRESSIVE[:-2] + VIDEO,
        "restarts_then_a_jpeg.jpg": RESTARTS[:-2] + JPEG,
        "padded.jpg": JPEG + bytes(999),
        "rgb12.jpg": bytes(imagecodecs.jpeg8_encode(deep(CUP, 12), 95, bitspersample=12)),
        "long_xmp.png": saved(CUP, pnginfo=text),
        "wrong_checksum.png": png(CUP, checksum=1),
        "rgb10_in_16.png": png(deep(CUP, 10)),
        "linear16.png": png(deep(255 * LIGHT), b"gAMA", struct.pack(">I", 100_000)),
        "usual_gamma.png": png(CUP, b"gAMA", struct.pack(">I", 45_455)),
        "pq.png": png(deep(pq_signal()), b"cICP", bytes([9, 16, 0, 1])),
        "pq.avif": hdr_avif(pq_signal(), 16),
        "hlg.avif": hdr_avif(hlg_signal(), 18),
    }
    in_grey = {
        "white_is_zero.tif": tiff(deep(255 - GREY), "miniswhite"),
        "white_is_zero_float.tif": tiff(1 - GREY / np.float32(255), "miniswhite"),
        "grey14.tif": tiff(deep(GREY, 14), "minisblack", bitspersample=14),
        "grey32.tif": tiff(deep(GREY, 32, np.uint32), "minisblack"),
        "signed.tif": tiff(deep(GREY, 12, np.int16) - 1024, "minisblack"),
        "signed8.tif": tiff((GREY.astype(int) - 128).astype(np.int8), "minisblack"),
        "thermal.tif": tiff(deep(GREY, 10) + 29_000, "minisblack"),
        "float_big_endian.tif": tiff(
            GREY / np.float32(255), "minisblack", byteorder=">", compression="lzw"
        ),
        "float_counts.tif": tiff(GREY * np.float32(0.07), "minisblack"),
        "grey_alpha.tif": tiff(
            deep(np.dstack([GREY, solid[..., 3]])), "minisblack", extrasamples=[2]
        ),
        "palette_of_bytes.tif": tiff(GREY, "palette", colormap=ramp),
        "untagged.tif": tiff(GREY, "minisblack").replace(b"\x06\x01\x03\0", b"\x07\x01\x03\0", 1),
        "grey12_in_16.png": png(deep(GREY, 12)),
    }
    photos = {name: (data, CUP) for name, data in in_colour.items()}
    photos |= {name: (data, GREY_CUP) for name, data in in_grey.items()}
    photos["premultiplied.tif"] = tiff(deep(half), planar=True, extrasamples=[1]), CUP / 2 + 127
    shows = {
        "grey12.tif": GREY_CUP,
        "grey10_in_16.tif": GREY_CUP,
        "cropped.avif": CUP[:64, :96],
        "rgb_float.tif": CUP[::2, ::2],
    }
    found = {path.name: (path.read_bytes(), shows.get(path.name, CUP)) for path in DATA.glob("*/*")}
    return photos | found


PHOTOS = odd_photos()
CUT = {
    "cut.jpg": JPEG[:-20],
    "cut_at_a_restart.jpg": RESTARTS[: RESTARTS.rindex(b"\xff\xd1")],
    "cut_then_zeros.jpg": JPEG[:-900] + bytes(9000),
    "cut_then_video.jpg": JPEG[:-2000] + VIDEO,
    "cut_progressive_then_video.jpg": PROGRESSIVE[:-2000] + VIDEO,
    "cut_in_last_scan.jpg": PROGRESSIVE[:-50],
    "cut_between_scans.jpg": PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")],
    "cut12.jpg": PHOTOS["rgb12.jpg"][0][:-500],
    "cut_planar.tif": PHOTOS["rgb16_planar.tif"][0][:-100],
    "cut_tiles.tif": PHOTOS["planar_tiles.tif"][0][:-2000],
    "cut_lzw.tif": PHOTOS["planar_lzw.tif"][0][:-100],
    "cut_jpeg.tif": PHOTOS["jpeg_bigtiff.tif"][0][:-500],
    "cut_header.tif": PHOTOS["lab16.tif"][0][:60],
    "cut.png": PHOTOS["wrong_checksum.png"][0][:-2000],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    write_files(folder / "in", {name: data for name, (data, _) in PHOTOS.items()} | CUT)
    options = ("--model", "hs", "--save", "map,crop", "--aspect", "3:2", "--format", "png")
    command = saliency("predict", folder / "in", "--out", folder / "out", *options, status=3)
    assert "Warning" not in command.stderr
    rows = pq.read_table(folder / "out" / "results").to_pylist()
    return folder, {row["path"]: row for row in rows}


@pytest.mark.parametrize("name", PHOTOS)
def test_the_command_sees_the_picture(run, name):
    folder, rows = run
    data, expected = PHOTOS[name]
    assert rows[name]["status"] == "ok", rows[name]["error"]
    crop = np.asarray(decoding.open_picture((folder / "out" / rows[name]["crop"]).read_bytes()))
    assert crop.shape == expected.shape
    lossy = name.endswith((".jpg", ".avif", ".heic")) or "jpeg" in name or "lab" in name
    assert np.abs(crop - expected.astype(float)).mean() < (5 if lossy else 2)
    assert decoding.displayed_size(io.BytesIO(data)) == expected.shape[1::-1]
    assert decoding.open_picture(data).size == expected.shape[1::-1]


@pytest.mark.parametrize("name", CUT)
def test_a_file_that_was_cut_short_fails(run, name):
    assert run[1][name]["error"].startswith("Truncated or damaged: ")


@pytest.mark.parametrize("name", ["grey10_in_16.tif", "hdr_pq.heic", "premultiplied.tif"])
def test_python_gives_the_map_of_the_command(run, name):
    folder, rows = run
    expected = cv2.convertScaleAbs(load_model("hs").predict(folder / "in" / name), alpha=255)
    assert np.array_equal(Image.open(folder / "out" / rows[name]["map"]), expected)


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "u4", "f4", "f8"])
@pytest.mark.parametrize("order", "<>")
def test_labels_and_floats_are_opened_as_they_are(dtype, order):
    values = np.array([[0, 1, 62], [300, -7 * (dtype[0] != "u"), 2.5]]).astype(dtype)
    data = tiff(values, "minisblack", byteorder=order, compression="lzw")
    assert np.array_equal(decoding.open_picture(data), values)


def test_a_heic_is_cut_to_its_crop_box():
    data = saved(CUP[:95, :143], "HEIF", quality=95)
    start = data.index(b"clap") + 4
    data = data[:start] + struct.pack(">8i", 96, 1, 64, 1, 0, 1, 0, 1) + data[start + 32 :]
    assert decoding.displayed_size(io.BytesIO(data)) == (96, 64)
    assert np.abs(decode_photo(data).pixels - CUP[16:80, 24:120].astype(int)).mean() < 4


def test_gamma_is_not_applied_to_a_mask():
    data = png(GREY, b"gAMA", struct.pack(">I", 100_000))
    assert np.array_equal(decoding.open_picture(data), GREY)


@given(
    st.sampled_from([name for name in PHOTOS if name.endswith(".tif")] + ["cropped.avif"]),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=3),
)
def test_a_garbled_header_gives_a_photo_or_a_picture_error(name, changes):
    data = bytearray(PHOTOS[name][0])
    for place, value in changes:
        data[place] = value
    try:
        pixels = decode_photo(bytes(data)).pixels
    except PictureError:
        return
    assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


@pytest.mark.parametrize(("format", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("TIFF", "CMYK")])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_photo_is_whole_though_its_memory_is_given_back(
    format, mode, orientation, monkeypatch
):
    monkeypatch.setattr(decoding, "_LARGE_PIXELS", 1)
    tags = Image.Exif()
    tags[274] = orientation
    large = Image.fromarray(CUP).resize((1501, 900), Image.Resampling.NEAREST).convert(mode)
    data = saved(large, format, exif=tags.tobytes())
    expected = ImageOps.exif_transpose(opened(data)).convert("RGB")
    assert np.array_equal(decode_photo(data).pixels, expected)
