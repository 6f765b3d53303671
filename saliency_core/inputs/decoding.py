"""From bytes to an upright Pillow picture, or to the reason why there is none."""

import functools
import io
import mmap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from saliency_core.errors import PictureError, SaliencyError
from saliency_core.inputs import containers, jpeg, tiff
from saliency_core.inputs.depth import to_eight_bits as to_eight_bits
from saliency_core.inputs.pillow_settings import pillow_settings
from saliency_core.inputs.strips import pages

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
_LARGE_PIXELS = 1 << 24
_USED_TAGS = [
    ExifTags.Base[name] for name in ("Orientation", "XResolution", "YResolution", "ResolutionUnit")
]


class Stored(NamedTuple):
    """A decoded picture that is yet to be turned."""

    picture: Image.Image
    """Its `info` may also hold `cicp`, the codes of its primaries and its transfer function, and
    `deep_colour`, which says that the file has more bits than this picture."""
    orientation: int
    memory: mmap.mmap | None = None
    """Where a large picture's pixels lie, at 4 bytes each."""

    def release(self, rows: int) -> None:
        """Give back the memory of so many rows at the top, which must not be read again."""
        if self.memory is not None:
            size = 4 * self.picture.width * rows
            self.memory.madvise(mmap.MADV_DONTNEED, 0, size - size % mmap.PAGESIZE)


def open_picture(data: bytes, preview: int | None = None) -> Image.Image:
    """The first frame, decoded in full and upright. The content decides the format.

    Values are as stored: nothing is done about gamma, HDR or the range in use.
    With `preview`, a JPEG may come back smaller, but with at least that many pixels a side.
    """
    picture, orientation, _ = decode(data, preview)
    return turned(picture, orientation)


def decode(data: bytes, preview: int | None = None) -> Stored:
    """Like `open_picture`, but not turned."""
    with _explained(data[:16]):
        opened = _open(io.BytesIO(data))
        if isinstance(opened, Image.Image):
            try:
                return _load(opened, data, preview)
            except OSError:
                if opened.format in ("JPEG", "MPO"):
                    if mended := jpeg.with_end_marker(data, opened):
                        return _load(Image.open(io.BytesIO(mended)), mended, preview)
                    raise PictureError(jpeg.CUT_SHORT) from None
                if opened.format != "TIFF":
                    raise
            opened = tiff.Tiff(io.BytesIO(data))  # It knows more kinds of compression.
            _check_size(opened.size)
        return Stored(opened.picture(), opened.orientation)


def deep_colour(data: bytes) -> np.ndarray:
    """The RGB samples, at full depth and not turned, of a picture marked `deep_colour`."""
    with _explained(data[:16]):
        if data.startswith(tiff.SIGNATURES):
            return tiff.Tiff(io.BytesIO(data)).samples()[..., :3]
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise ValueError("its 16-bit samples cannot be read")
        return samples[..., 2::-1]


def displayed_size(file: IO[bytes]) -> tuple[int, int]:
    """Width and height as a viewer shows them, from the header."""
    with _explained(file.read(16)):
        opened = _open(file)
        width, height = opened.size
        if isinstance(opened, tiff.Tiff):
            orientation = opened.orientation
        else:  # Pillow turns the size of a TIFF by itself.
            orientation = 1 if opened.format == "TIFF" else orientation_of(opened)
            if opened.format == "AVIF":
                file.seek(0)
                if box := containers.avif_info(file.read(), width, height).get("crop"):
                    width, height = box[2] - box[0], box[3] - box[1]
        return (height, width) if is_sideways(orientation) else (width, height)


def orientation_of(picture: Image.Image) -> int:
    return exif_of(picture).get(ExifTags.Base.Orientation, 1)


def exif_of(picture: Image.Image) -> dict[int, Any]:
    """The tags that are of use here: the orientation and the resolution."""
    try:
        # PNG's own method would decode the pixels, to look for EXIF behind them.
        tags = Image.Image.getexif(picture)
        return {code: tags[code] for code in _USED_TAGS if code in tags}
    except Exception:  # Like a viewer, ignore EXIF that cannot be parsed.
        return {}


def is_sideways(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def turned(picture: Image.Image, orientation: int) -> Image.Image:
    """Apply an EXIF orientation."""
    turn = _TURNS.get(orientation)
    return picture if turn is None else picture.transpose(turn)


def is_deep(picture: Image.Image) -> bool:
    """Whether this is grey of more than 8 bits, which Pillow's `convert` would clip."""
    return picture.mode.startswith(("I", "F"))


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
def _explained(head: bytes) -> Iterator[None]:
    """Turn whatever a decoder raises into a PictureError that names the cause."""
    if not head:
        raise PictureError("Empty file: it has 0 bytes.")
    try:
        with pillow_settings(MAX_PIXELS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            warnings.filterwarnings("ignore", category=RuntimeWarning)
            yield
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


def _open(file: IO[bytes]) -> Image.Image | tiff.Tiff:
    """Read the header, with the library that gets this file right."""
    file.seek(0)
    head = file.read(16)
    opened: Image.Image | tiff.Tiff | None = None
    if head.startswith(tiff.SIGNATURES):
        with suppress(UnidentifiedImageError, ValueError):
            picture = Image.open(file, formats=["TIFF"])
            tags = picture.tag_v2  # type: ignore[attr-defined]
            tiff.refuse_raw(tags, head)
            opened = picture if tiff.suits_pillow(tags) else None
        opened = opened or tiff.Tiff(file)
    else:
        try:
            opened = Image.open(file, formats=_formats())
        except UnidentifiedImageError:
            file.seek(0)
            if head.startswith(containers.PNG_SIGNATURE):
                mended = containers.without_broken_metadata(file.read())
                opened = Image.open(io.BytesIO(mended), formats=["PNG"])
            elif not (head.startswith(jpeg.START) and (opened := jpeg.deep_header(file.read()))):
                raise
    _check_size(opened.size)
    return opened


def _load(picture: Any, data: bytes, preview: int | None) -> Stored:
    is_jpeg = picture.format in ("JPEG", "MPO")
    if is_jpeg and "bits" in picture.info:
        return Stored(jpeg.deep_picture(data, picture), orientation_of(picture))
    if preview:
        picture.draft(None, (preview, preview))
    if is_jpeg:  # Arithmetic coding cannot be decoded in pieces.
        picture.decodermaxblock = len(data)
    elif picture.format == "TIFF":
        _note_tiff_tags(picture)
    memory = _lend_memory(picture)
    picture.load()
    if is_jpeg and not preview and jpeg.ends_early(data, picture):
        raise PictureError(jpeg.CUT_SHORT)
    orientation = orientation_of(picture)
    if picture.format == "PNG":
        picture.info |= containers.png_info(data)
    elif picture.format == "AVIF":
        picture.info |= containers.avif_info(data, *picture.size)
        if "crop" in picture.info:
            picture = picture.crop(picture.info["crop"])
    elif codes := picture.info.get("nclx_profile"):
        picture.info["cicp"] = (codes["color_primaries"], codes["transfer_characteristics"])
    return Stored(picture, orientation, memory)


def _note_tiff_tags(picture: Any) -> None:
    bits = picture.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))[0]
    picture.info["deep_colour"] = bits > 8 and picture.mode != "CMYK"
    # Pillow turns a TIFF's pixels by itself, but not its resolution.
    if "dpi" in picture.info and is_sideways(orientation_of(picture)):
        picture.info["dpi"] = picture.info["dpi"][::-1]


def _lend_memory(picture: Image.Image) -> mmap.mmap | None:
    """Have a large picture decoded into memory that can be given back a strip at a time."""
    count = picture.width * picture.height
    plain_tiff = picture.format == "TIFF" and orientation_of(picture) == 1
    suitable = picture.format in ("JPEG", "MPO", "PNG") or plain_tiff
    if count < _LARGE_PIXELS or not suitable or picture.mode not in ("RGB", "RGBA", "CMYK"):
        return None
    memory = pages(4 * count)
    picture.im = Image.core.map_buffer(memory, picture.size, "raw", 0, (picture.mode, 0, 1))
    return memory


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


def _check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise PictureError(_TOO_LARGE)


def _why_unidentified(head: bytes) -> str:
    if head[4:8] == b"ftyp" and head[8:12] in _HEIF_BRANDS and "HEIF" not in _formats():
        return "Unsupported format: HEIC needs the heic extra, or `pip install pillow-heif`."
    for name in _formats():
        accepts = Image.OPEN[name][1]
        if accepts and len(head) > 1 and accepts(head) is True:
            return f"Truncated or damaged: the {name} header cannot be read."
    return "Unsupported format: not JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF, PPM or HEIC."
