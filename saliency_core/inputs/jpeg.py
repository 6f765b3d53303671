"""Telling a whole JPEG from one that was cut short, which its decoder does not."""

import io
import re
import zlib

import numpy as np
from PIL import Image

from saliency_core.inputs.strips import strips

END = b"\xff\xd9"
_NOISE = bytes((90 + 167 * index) % 255 for index in range(255))
"""No marker, and unlike the zeros that a decoder makes up when it runs out."""
_MORE = _NOISE + b"".join(bytes([0xFF, restart]) + _NOISE for restart in range(0xD0, 0xD8))
_ZEROS = bytes(32)
_SCAN = re.compile(
    rb"\xff\xda\x00(?:\x08\x01(..)|\x0a\x02(.{4})|\x0c\x03(.{6})|\x0e\x04(.{8}))(...)", re.S
)


def with_end_marker(data: bytes, picture: Image.Image) -> bytes | None:
    """The mended file, if its end marker is all that it lacks."""
    body = (data.rstrip(b"\0") if data.endswith(_ZEROS) else data).removesuffix(b"\xff")
    if picture.info.get("progressive") and not _has_every_scan(body, len(picture.getbands())):
        return None
    return None if _wants_more(body) else body + END


def ends_early(data: bytes, picture: Image.Image) -> bool:
    """Whether the decoder silently filled in grey after an early end marker, or decoded zeros."""
    if data.endswith(_ZEROS) and not (body := data.rstrip(b"\0")).endswith(END):
        return _wants_more(body)
    corner = np.asarray(picture.crop((picture.width - 1, picture.height - 1, *picture.size)))
    if not np.isin(corner, (127, 128)).all():
        return False
    return _wants_more(data.rpartition(END)[0] or data)


def _wants_more(body: bytes) -> bool:
    """Only a decoder that ran out of data takes notice of more."""
    return _checksum(body + END) != _checksum(body + _MORE + END)


def _checksum(data: bytes) -> int:
    picture = Image.open(io.BytesIO(data), formats=["JPEG"])
    picture.decodermaxblock = len(data)
    checksum = 0
    for rows in strips(picture.size[::-1]):
        strip = picture.crop((0, rows.start, picture.width, rows.stop))
        checksum = zlib.crc32(strip.tobytes(), checksum)
    return checksum


def _has_every_scan(body: bytes, components: int) -> bool:
    """A progressive file that was cut between two scans decodes too, but blurred."""
    finished = set()
    for scan in _SCAN.finditer(body, body.rfind(b"\xff\xc2\x00")):
        selectors, (first, last, bits) = filter(None, scan.groups())
        if not bits & 15:
            finished |= {(each, k) for each in selectors[::2] for k in range(first, last + 1)}
    return len(finished) == 64 * components
