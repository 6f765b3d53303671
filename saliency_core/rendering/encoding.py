"""Arrays to PNG, JPEG and WebP files."""

import io
import struct
import zlib
from typing import Any

import numpy as np
from PIL import Image

from saliency_core.errors import PictureError

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_PNG_FILTER_UP = 2
_STRIP_BYTES = 1 << 20
_LONGEST_SIDE = {"jpg": 65_500, "webp": 16_383}


def encode_picture(pixels: np.ndarray, suffix: str, icc_profile: bytes | None = None) -> bytes:
    """A file of grey, RGB or RGBA uint8 pixels. Grey pixels are data, and keep their values."""
    if suffix == "png":
        return encode_png(pixels, icc_profile)
    if max(pixels.shape[:2]) > _LONGEST_SIDE[suffix]:
        raise PictureError(
            f"Too large for {suffix}: a side can have {_LONGEST_SIDE[suffix]:,} pixels. "
            "Use --max-size or --format png."
        )
    settings: dict[str, Any]
    if suffix == "jpg":
        settings = {"format": "JPEG", "quality": 95}
    elif pixels.ndim == 2:
        settings = {"format": "WEBP", "lossless": True, "quality": 25, "method": 1}
    else:
        settings = {"format": "WEBP", "quality": 90, "method": 2, "exact": True}
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, icc_profile=icc_profile or b"", **settings)
    return file.getvalue()


def encode_png(pixels: np.ndarray, icc_profile: bytes | None = None) -> bytes:
    """A PNG with one fixed filter and run-length matching.

    Trying five filters on each row and searching for repeats is where other encoders spend their
    time, and on photos that gains little.
    """
    height, width = pixels.shape[:2]
    colour_type = _PNG_COLOUR_TYPES[pixels[0, 0].size]
    parts = [
        b"\x89PNG\r\n\x1a\n",
        _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0)),
    ]
    if icc_profile:
        parts.append(_chunk(b"iCCP", b"ICC profile\0\0" + zlib.compress(icc_profile)))
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    above = np.zeros(pixels[0].size, np.uint8)
    step = max(1, _STRIP_BYTES // above.size)
    for top in range(0, height, step):
        rows = pixels[top : top + step].reshape(-1, above.size)
        filtered = np.empty((len(rows), above.size + 1), np.uint8)
        filtered[:, 0] = _PNG_FILTER_UP
        np.subtract(rows[0], above, out=filtered[0, 1:])
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        above = rows[-1]
        packed = compressor.compress(filtered.data)
        if top + step >= height:
            packed += compressor.flush()
        if packed:
            parts.append(_chunk(b"IDAT", packed))
    parts.append(_chunk(b"IEND", b""))
    return b"".join(parts)


def _chunk(kind: bytes, body: bytes) -> bytes:
    checksum = zlib.crc32(body, zlib.crc32(kind))
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum)
