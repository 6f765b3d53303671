"""The one gate for photos: whatever was saved, the RGB pixels that a viewer shows."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.inputs import colour, decoding
from saliency_core.inputs.depth import stretched, to_eight_bits
from saliency_core.inputs.strips import pages, strips
from saliency_core.inputs.transparency import WHITE, Colour, choose_ground, lay_over
from saliency_core.io import files

AnyPhoto = np.ndarray | Image.Image | str | PathLike[str] | bytes | IO[bytes] | Mapping[str, Any]

_DARK = 64
"""Colour of 14 bits or fewer, stored in 16, stays below this level."""
_LARGEST_PROFILE = 16_000_000
"""A JPEG can hold no more."""
_PER_INCH = {2: 1, 3: 2.54}
"""By the resolution unit of EXIF and TIFF."""


class Padding(NamedTuple):
    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray
    """Height x width x 3, uint8, upright and over `ground`."""
    icc_profile: bytes | None = None
    """The colour profile, if it describes these RGB pixels."""
    alpha: np.ndarray | None = None
    """The file's own opacity, if any pixel is transparent."""
    padding: Padding = field(default_factory=Padding)
    """The white bands that the file has around these pixels."""
    ground: Colour = WHITE
    """What shows in `pixels` where the file is transparent."""
    dpi: tuple[float, float] | None = None
    """Across and down, if the file says."""


def decode_photo(data: bytes, preview: int | None = None) -> Photo:
    """Decode a file's bytes, or raise PictureError with the cause."""
    return _as_photo(decoding.decode(data, preview), data)


def as_photo(photo: AnyPhoto) -> Photo:
    """From a path or URL, a file or its bytes, a Pillow picture, or a grey, RGB or RGBA array."""
    if isinstance(photo, np.ndarray):
        return _array_photo(photo)
    try:
        if isinstance(photo, Image.Image):
            photo.load()
            return _as_photo(decoding.Stored(photo, decoding.orientation_of(photo)))
        return decode_photo(_bytes_of(photo))
    except (MissingFile, Forbidden, OSError) as error:
        raise PictureError(f"Unreadable: {str(error).rstrip('.')}.") from None


def as_pixels(photo: AnyPhoto) -> np.ndarray:
    """RGB uint8 pixels of anything that `as_photo` takes."""
    return as_photo(photo).pixels


def _bytes_of(photo: object) -> bytes:
    if isinstance(photo, Mapping):  # as Hugging Face stores a picture
        photo = photo.get("bytes") or photo.get("path")
    if isinstance(photo, str | PathLike):
        return files.read_bytes(photo)
    if isinstance(photo, io.TextIOBase):
        raise PictureError("Not a picture: the file is open as text. Open it with 'rb'.")
    data = photo.read() if hasattr(photo, "read") else photo
    # At its end, a file has just been written, or read once already.
    if isinstance(photo, io.IOBase) and not data and photo.seekable():
        photo.seek(0)
        data = photo.read()
    if not isinstance(data, bytes | bytearray | memoryview):
        raise PictureError(
            f"Not a picture: expected a path, bytes, a file or an array, got {type(data).__name__}."
        )
    return bytes(data)


def _array_photo(array: np.ndarray) -> Photo:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not shaped or array.size == 0 or array.dtype.kind not in "buif":
        raise PictureError(
            "Not a picture: expected numbers shaped (height, width) or (height, width, 3 or 4), "
            f"got {array.dtype} shaped {array.shape}."
        )
    # Signed integers are what NumPy makes of ordinary 0-255 values.
    if array.dtype.kind == "i" and array.min() >= 0 and array.max() <= 255:
        array = array.astype(np.uint8)
    array = to_eight_bits(array)
    if array.ndim == 3 and array.shape[2] == 3:
        return Photo(np.ascontiguousarray(array))
    return _as_photo(decoding.Stored(Image.fromarray(array), 1))


def _as_photo(stored: decoding.Stored, data: bytes | None = None) -> Photo:
    picture = stored.picture
    profile = picture.info.get("icc_profile")
    if not isinstance(profile, bytes):
        profile = b""
    to_srgb = colour.srgb_conversion(picture.info)
    printed = colour.printed_colours(profile) if picture.mode == "CMYK" and profile else None
    samples = _deep_samples(picture, data, bool(to_srgb))
    shape = picture.size if decoding.is_sideways(stored.orientation) else picture.size[::-1]
    empty = np.empty if stored.memory is None else _empty_in_small_pages
    pixels = empty((*shape, 3), np.uint8)
    alpha = empty(shape, np.uint8) if picture.has_transparency_data else None
    # In strips, since each of Pillow's conversions and its export would hold another copy.
    for rows in strips(picture.size[::-1]):
        strip = picture.crop((0, rows.start, picture.width, rows.stop))
        stored.release(rows.stop)
        if alpha is not None:
            opacity = decoding.alpha_of(strip)
            _as_stored(alpha, stored.orientation)[rows] = 255 if opacity is None else opacity
        values = _rgb((printed and printed(strip)) or strip) if samples is None else samples[rows]
        _place(to_srgb(values) if to_srgb else values, pixels, rows, stored.orientation)
    ground = WHITE
    if alpha is None or alpha.min() == 255:
        alpha = None
    else:
        ground = choose_ground(pixels, alpha)
        lay_over(pixels, alpha, ground)
    usable = profile[16:20] == b"RGB " and len(profile) <= _LARGEST_PROFILE and not to_srgb
    kept = profile if usable else None
    return Photo(pixels, kept, alpha, ground=ground, dpi=_dpi(picture, stored.orientation))


def _deep_samples(picture: Image.Image, data: bytes | None, has_curve: bool) -> np.ndarray | None:
    """RGB from the file's full depth, where Pillow has no 8 bits or has poor ones."""
    if decoding.is_deep(picture):
        samples = np.asarray(picture)[..., None]
    elif data and picture.info.get("deep_colour") and (has_curve or _is_dark(picture)):
        samples = decoding.deep_colour(data)
    else:
        return None
    if not (has_curve and samples.dtype == np.uint16):
        samples = stretched(samples)
    return np.broadcast_to(samples, (*samples.shape[:2], 3))


def _is_dark(picture: Image.Image) -> bool:
    return not np.reshape(picture.histogram(), (-1, 256))[:3, _DARK:].any()


def _rgb(strip: Image.Image) -> np.ndarray:
    if strip.mode in ("P", "PA") and strip.has_transparency_data:
        strip = strip.convert("RGBA")
    return np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))


def _as_stored(upright: np.ndarray, orientation: int) -> np.ndarray:
    """A view of an upright array, with its rows and columns as the file has them."""
    view = upright.swapaxes(0, 1) if decoding.is_sideways(orientation) else upright
    down = -1 if orientation in (3, 4, 6, 7) else 1
    across = -1 if orientation in (2, 3, 7, 8) else 1
    return view[::down, ::across]


def _place(values: np.ndarray, upright: np.ndarray, rows: slice, orientation: int) -> None:
    """NumPy moves a turned pixel much faster as one item than as three."""
    source, target = (np.ascontiguousarray(x).view("V3")[..., 0] for x in (values, upright))
    _as_stored(target, orientation)[rows] = source


def _empty_in_small_pages(shape: tuple[int, ...], dtype: type[np.uint8]) -> np.ndarray:
    """NumPy asks for huge pages, all of which the first column of a turned photo would claim."""
    return np.frombuffer(pages(math.prod(shape)), dtype).reshape(shape)


def _dpi(picture: Image.Image, orientation: int) -> tuple[float, float] | None:
    stated, scale = picture.info.get("dpi"), 1.0
    # Where a JPEG's own header states none, Pillow makes up 72.
    made_up = picture.format in ("JPEG", "MPO") and picture.info.get("jfif_unit") not in (1, 2)
    if made_up or not stated:
        tags = decoding.exif_of(picture)
        stated = tags.get(ExifTags.Base.XResolution), tags.get(ExifTags.Base.YResolution)
        scale = _PER_INCH.get(tags.get(ExifTags.Base.ResolutionUnit, 2), 0)
    try:
        across, down = (scale * float(each or 0) for each in stated)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    if not (1 < across < 65535 and 1 < down < 65535):
        return None
    return (down, across) if decoding.is_sideways(orientation) else (across, down)
