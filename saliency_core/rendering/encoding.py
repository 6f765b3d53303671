"""Arrays to PNG, JPEG and WebP files."""

import io
import math
import struct
import zlib
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from saliency_core.errors import PictureError
from saliency_core.inputs.containers import PNG_SIGNATURE
from saliency_core.inputs.strips import Rows, strips, whole

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_PNG_FILTER_UP = 2
_INCHES_A_METRE = 1 / 0.0254
_JPEG_SEGMENT_BYTES = 65_519
_LONGEST_SIDE = {"jpg": 65_500, "webp": 16_383}

Dpi = tuple[float, float]


def encode_picture(
    pixels: Rows, suffix: str, icc_profile: bytes | None = None, dpi: Dpi | None = None
) -> bytes:
    """A file of grey, RGB or RGBA uint8 pixels. Grey pixels are data, and keep their values."""
    if suffix == "png":
        return encode_png(pixels, icc_profile, dpi)
    if max(pixels.shape[:2]) > _LONGEST_SIDE[suffix]:
        raise PictureError(
            f"Too large for {suffix}: a side can have {_LONGEST_SIDE[suffix]:,} pixels. "
            "Use --max-size or --format png."
        )
    encode = _encode_jpeg if suffix == "jpg" else _encode_webp
    return encode(whole(pixels), icc_profile or b"", dpi)


def encode_png(pixels: Rows, icc_profile: bytes | None = None, dpi: Dpi | None = None) -> bytes:
    """A PNG with one fixed filter and run-length matching.

    Trying five filters on each row and searching for repeats is where other encoders spend their
    time, and on photos that gains little.
    """
    height, width = pixels.shape[:2]
    bands = math.prod(pixels.shape[2:])
    file = io.BytesIO()
    file.write(PNG_SIGNATURE)
    header = struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[bands], 0, 0, 0)
    file.write(_chunk(b"IHDR", header))
    if icc_profile:
        file.write(_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(icc_profile)))
    if dpi:
        per_metre = (round(each * _INCHES_A_METRE) for each in dpi)
        file.write(_chunk(b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    above = np.zeros(width * bands, np.uint8)
    for strip in strips(pixels.shape):
        rows = pixels[strip].reshape(-1, above.size)
        filtered = np.empty((len(rows), above.size + 1), np.uint8)
        filtered[:, 0] = _PNG_FILTER_UP
        np.subtract(rows[0], above, out=filtered[0, 1:])
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        above = rows[-1]
        packed = compressor.compress(filtered.data)
        if strip.stop == height:
            packed += compressor.flush()
        if packed:
            file.write(_chunk(b"IDAT", packed))
    file.write(_chunk(b"IEND", b""))
    return file.getvalue()


def _encode_jpeg(pixels: np.ndarray, icc_profile: bytes, dpi: Dpi | None) -> bytes:
    """Not by Pillow, which would first copy a crop twice."""
    from imagecodecs import jpeg8_encode

    if not pixels[0].flags.c_contiguous:
        pixels = np.ascontiguousarray(pixels)
    plain = memoryview(jpeg8_encode(pixels, level=95))
    # The file begins with a JFIF segment, whose bytes 13 to 17 hold the resolution.
    resolution = struct.pack(">BHH", 1, *map(round, dpi)) if dpi else plain[13:18]
    parts = [plain[:13], resolution, plain[18:20]]
    starts = range(0, len(icc_profile), _JPEG_SEGMENT_BYTES)
    for number, start in enumerate(starts, 1):
        part = icc_profile[start : start + _JPEG_SEGMENT_BYTES]
        head = struct.pack(
            ">2sH12sBB", b"\xff\xe2", len(part) + 16, b"ICC_PROFILE", number, len(starts)
        )
        parts += [head, part]
    return b"".join([*parts, plain[20:]])


def _encode_webp(pixels: np.ndarray, icc_profile: bytes, dpi: Dpi | None) -> bytes:
    settings: dict[str, Any] = {"quality": 90, "method": 2, "exact": True}
    if pixels.ndim == 2:
        settings = {"lossless": True, "quality": 25, "method": 1}
    if dpi:  # WebP has no other place for it.
        settings["exif"] = tags = Image.Exif()
        tags[ExifTags.Base.XResolution], tags[ExifTags.Base.YResolution] = dpi
        tags[ExifTags.Base.ResolutionUnit] = 2
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "WEBP", icc_profile=icc_profile, **settings)
    return file.getvalue()


def _chunk(kind: bytes, body: bytes) -> bytes:
    checksum = zlib.crc32(body, zlib.crc32(kind))
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)
