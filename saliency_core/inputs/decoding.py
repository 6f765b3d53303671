"""From bytes to an upright Pillow picture, or to the reason why there is none."""

import functools
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageChops, ImageFile, UnidentifiedImageError

from saliency_core.errors import PictureError, SaliencyError

MAX_PIXELS = 202_000_000
"""Just enough for the 16,384 x 12,288 photos of 200-megapixel cameras."""

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"Too large: the limit is {MAX_PIXELS // 1_000_000} megapixels."


def open_picture(data: bytes, preview: int | None = None) -> Image.Image:
    """The first frame, decoded in full and upright. The content decides the format.

    With `preview`, a JPEG may come back smaller, but with at least that many pixels a side.
    """
    with _opened(io.BytesIO(data)) as picture:
        if preview:
            picture.draft(None, (preview, preview))
        picture.load()
        if picture.format in ("JPEG", "MPO") and not preview and _ends_early(picture, data):
            raise PictureError("Truncated or damaged: the JPEG ends before its last pixels.")
        return upright(picture)


def displayed_size(file: IO[bytes]) -> tuple[int, int]:
    """Width and height as a viewer shows them, from the header."""
    with _opened(file) as picture:
        # Pillow turns the size of a TIFF by itself.
        sideways = picture.format != "TIFF" and _orientation(picture) in (5, 6, 7, 8)
        return (picture.height, picture.width) if sideways else picture.size


def upright(picture: Image.Image) -> Image.Image:
    """Apply the EXIF orientation."""
    turn = _TURNS.get(_orientation(picture))
    return picture if turn is None else picture.transpose(turn)


def is_deep(picture: Image.Image) -> bool:
    """Whether this is grey of more than 8 bits, which Pillow's `convert` would clip."""
    return picture.mode.startswith(("I", "F"))


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale 16-bit integers, or floats in 0-1 or 0-255, to uint8."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind in "fb":
        values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
        values *= 255 if values.max() < 2 else 255 / max(values.max(), 255)
    else:
        full = 65535 if values.max() <= 65535 else np.iinfo(values.dtype).max
        values = values.astype(np.float32)
        values *= 255 / full
    return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)


def alpha_of(picture: Image.Image) -> np.ndarray | None:
    """The uint8 opacity of each pixel, or None for a picture that is opaque everywhere."""
    if not picture.has_transparency_data:
        return None
    if is_deep(picture):
        alpha = (np.asarray(picture) != picture.info["transparency"]) * np.uint8(255)
    else:
        with_band = picture if "A" in picture.mode else picture.convert("RGBA")
        alpha = np.asarray(with_band.getchannel("A"))
    return None if alpha.min() == 255 else alpha


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Image.Image]:
    head = file.read(16)
    if not head:
        raise PictureError("Empty file: it has 0 bytes.")
    # Both switches are global in Pillow, and the first is often flipped by training code.
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            picture = Image.open(file, formats=_formats())
            _check_header(picture, head)
            yield picture
    except (SaliencyError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise PictureError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise PictureError(_why_unidentified(head)) from None
    except Exception as error:  # Each decoder has exception types of its own.
        raise PictureError(
            f"Truncated or damaged: {' '.join(str(error).split()).rstrip('.')}."
        ) from None


def _orientation(picture: Image.Image) -> int:
    try:
        # PNG's own method would decode the pixels, to look for EXIF behind them.
        return Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
    except Exception:  # Like a viewer, ignore EXIF that cannot be parsed.
        return 1


@functools.cache
def _formats() -> tuple[str, ...]:
    Image.init()
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        pass
    else:
        register_heif_opener()
    return tuple(name for name in (*_FORMATS, "HEIF") if name in Image.OPEN)


def _check_header(picture: Image.Image, head: bytes) -> None:
    if picture.width * picture.height > MAX_PIXELS:
        raise PictureError(_TOO_LARGE)
    if picture.format == "TIFF":
        # Raw files are TIFFs whose first picture is only a preview.
        tags = picture.getexif()
        is_preview = tags.get(ExifTags.Base.NewSubfileType) == 1 and ExifTags.Base.SubIFDs in tags
        if is_preview or ExifTags.Base.DNGVersion in tags or head[8:11] == b"CR\x02":
            raise PictureError("Unsupported format: a camera raw file. Export it as JPEG or TIFF.")


def _ends_early(picture: Image.Image, data: bytes) -> bool:
    """Whether the decoder met the end marker too soon, and silently filled in with grey."""
    corner = np.asarray(picture.crop((picture.width - 1, picture.height - 1, *picture.size)))
    if not np.isin(corner, (127, 128)).all():
        return False
    # Only a decoder that ran out of data takes notice of more.
    end = data.rfind(b"\xff\xd9")
    longer = Image.open(io.BytesIO(data[:end] + bytes(range(255)) + data[end:]))
    return ImageChops.difference(picture, longer).getbbox() is not None


def _why_unidentified(head: bytes) -> str:
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and "HEIF" not in _formats():
        return "Unsupported format: HEIC needs the heic extra, or `pip install pillow-heif`."
    for name in _formats():
        accepts = Image.OPEN[name][1]
        if accepts and len(head) > 1 and accepts(head) is True:
            return f"Truncated or damaged: the {name} header cannot be read."
    return "Unsupported format: not JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF, PPM or HEIC."
