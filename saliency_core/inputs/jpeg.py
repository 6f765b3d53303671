"""The JPEGs that Pillow misjudges: cut short, without an end marker, or of more than 8 bits."""

import io
import re
import zlib

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from saliency_core.errors import PictureError
from saliency_core.inputs.strips import strips

START, END = b"\xff\xd8", b"\xff\xd9"
CUT_SHORT = "Truncated or damaged: the JPEG ends before its last pixels."
_DEEP_FRAME = re.compile(rb"\xff[\xc1-\xc3]\x00[\x0b\x11]([\x09-\x10])")
_NOISE = bytes((90 + 167 * index) % 255 for index in range(255))
"""No marker, and unlike the zeros that a decoder makes up when it runs out."""
_MORE = _NOISE + b"".join(bytes([0xFF, restart]) + _NOISE for restart in range(0xD0, 0xD8))
_ZEROS = bytes(32)
_MARKER = re.compile(rb"\xff([^\x00\xd0-\xd7\xff])")
_BETWEEN_SCANS = b"\xc4\xcc\xda\xdb\xdd"
_SCAN = re.compile(
    rb"\xff\xda\x00(?:\x08\x01(..)|\x0a\x02(.{4})|\x0c\x03(.{6})|\x0e\x04(.{8}))(...)", re.S
)


def with_end_marker(data: bytes, picture: Image.Image) -> bytes | None:
    """The mended file, without any trailing data, if its end marker is all that it lacks."""
    progressive = bool(picture.info.get("progressive"))
    body = data[: _end_of_scans(data, progressive)]
    body = (body.rstrip(b"\0") if body.endswith(_ZEROS) else body).removesuffix(b"\xff")
    if progressive and not _has_every_scan(body, len(picture.getbands())):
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


def deep_header(data: bytes) -> Image.Image | None:
    """The size and the metadata of a JPEG of 9 to 16 bits, which Pillow reads if told it has 8."""
    frame = _DEEP_FRAME.search(data)
    if not frame:
        return None
    header = Image.open(io.BytesIO(data[: frame.start(1)] + b"\x08" + data[frame.end(1) :]))
    header.info["bits"] = ord(frame[1])
    return header


def deep_picture(data: bytes, header: Image.Image) -> Image.Image:
    from imagecodecs import jpeg8_decode

    if not data.rstrip(b"\0").endswith(END):
        raise PictureError(CUT_SHORT)
    samples = jpeg8_decode(data)
    if samples.ndim == 3:
        samples = (samples >> (header.info["bits"] - 8)).astype(np.uint8)
    picture = Image.fromarray(samples)
    picture.format, picture.info = header.format, header.info
    return picture


def _end_of_scans(data: bytes, progressive: bool) -> int:
    """Where the first marker lies that is no part of the picture."""
    JpegImageFile(file := io.BytesIO(data))  # it stops where the first scan's data starts
    position = file.tell()
    while marker := _MARKER.search(data, position):
        if not (progressive and marker[1] in _BETWEEN_SCANS):
            return marker.start()
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
    return len(data)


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
