"""A short way through the plain grey PNGs that nearly all maps and masks are.

Inflating is most of the work on them, and libdeflate does it several times as fast as Pillow.
"""

import struct
import zlib

import numpy as np
from numba import njit

from saliency_core.inputs.containers import PNG_SIGNATURE
from saliency_core.inputs.decoding import MAX_PIXELS

_HEADER = struct.Struct(">IIBBBBB")
_HARMLESS = (b"IHDR", b"IEND", b"tIME", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"bKGD")
"""Text is not among them, since it can hold an orientation."""


def plain_grey(data: bytes) -> tuple[np.ndarray, bool] | None:
    """The uint8 levels, and whether the file has one bit. None for all else, damage included."""
    if not data.startswith(PNG_SIGNATURE + b"\0\0\0\rIHDR") or len(data) < 33:
        return None
    width, height, bits, *unusual = _HEADER.unpack_from(data, 16)
    if any(unusual) or bits not in (1, 8) or not 0 < width * height <= MAX_PIXELS:
        return None
    pieces, start, kind = [], len(PNG_SIGNATURE), b""
    while kind != b"IEND":
        end = start + 8 + int.from_bytes(data[start : start + 4])
        kind = data[start + 4 : start + 8]
        if kind != b"IDAT" and kind not in _HARMLESS:
            return None
        if zlib.crc32(data[start + 4 : end]).to_bytes(4) != data[end : end + 4]:
            return None
        pieces.append(data[start + 8 : end] if kind == b"IDAT" else b"")
        start = end + 4
    from imagecodecs import DeflateError, deflate_decode

    rows = np.empty((height, 1 + (width * bits + 7) // 8), np.uint8)
    try:
        whole = len(deflate_decode(b"".join(pieces), out=rows.ravel().data)) == rows.size
    except DeflateError:
        return None
    if not whole or rows[:, 0].max() > 4:
        return None
    levels = _unfiltered(rows)
    return (levels, False) if bits == 8 else (np.unpackbits(levels, 1, width) * np.uint8(255), True)


@njit(cache=True, nogil=True)
def _unfiltered(rows: np.ndarray) -> np.ndarray:
    """Each row starts with the number of its filter (PNG, section 9.2)."""
    height, width = len(rows), rows.shape[1] - 1
    found, above = np.empty((height, width), np.uint8), np.zeros(width, np.uint8)
    for y in range(height):
        kind, stored, row = rows[y, 0], rows[y, 1:], found[y]
        left = corner = 0
        if kind in (0, 2):
            for x in range(width):
                row[x] = stored[x] + (above[x] if kind else np.uint8(0))
        elif kind == 1:
            for x in range(width):
                row[x] = left = (left + stored[x]) & 255
        elif kind == 3:
            for x in range(width):
                row[x] = left = ((left + above[x]) // 2 + stored[x]) & 255
        else:
            for x in range(width):
                up = np.int64(above[x]).item()
                if up != corner:  # else the left one is nearest, as it is wherever a map is flat
                    to_left, to_up = abs(up - corner), abs(left - corner)
                    to_corner = abs(left + up - 2 * corner)
                    other = up if to_up <= to_corner else corner
                    left = left if to_left <= min(to_up, to_corner) else other
                row[x] = left = (left + stored[x]) & 255
                corner = up
        above = row
    return found
