"""The one gate for photos: whatever was saved, the RGB pixels that a viewer shows."""

import io
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from saliency_core.errors import PictureError
from saliency_core.inputs.decoding import alpha_of, is_deep, open_picture, to_eight_bits, upright


class Padding(NamedTuple):
    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray
    """Height x width x 3, uint8, upright and over white."""
    icc_profile: bytes | None = None
    """The colour profile, if it describes these RGB pixels."""
    alpha: np.ndarray | None = None
    """The file's own opacity, if any pixel is transparent."""
    padding: Padding = field(default_factory=Padding)
    """The white bands that the file has around these pixels."""
    ucm2: bytes | None = None
    """The file of its precomputed contours, if the model reads them."""


def decode_photo(data: bytes, preview: int | None = None) -> Photo:
    """Decode a file's bytes, or raise PictureError with the cause."""
    return _as_photo(open_picture(data, preview))


def as_pixels(photo: np.ndarray | Image.Image | str | PathLike[str]) -> np.ndarray:
    """RGB uint8 pixels of a local file, a Pillow picture, or a grey, RGB or RGBA array."""
    if isinstance(photo, np.ndarray):
        return _array_pixels(photo)
    try:
        if isinstance(photo, Image.Image):
            photo.load()
            return _as_photo(upright(photo)).pixels
        return decode_photo(Path(photo).read_bytes()).pixels
    except OSError as error:
        raise PictureError(f"Unreadable: {error}.") from None


def _array_pixels(array: np.ndarray) -> np.ndarray:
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
        return np.ascontiguousarray(array)
    return _as_photo(Image.fromarray(array)).pixels


def _as_photo(picture: Image.Image) -> Photo:
    profile = picture.info.get("icc_profile")
    if not isinstance(profile, bytes):
        profile = b""
    alpha = alpha_of(picture)
    if is_deep(picture):
        picture = Image.fromarray(to_eight_bits(np.asarray(picture)))
    elif picture.mode == "CMYK" and profile:
        picture = _printed_colours(picture, profile)
    elif picture.mode in ("P", "PA") and picture.has_transparency_data:
        picture = picture.convert("RGBA")
    if picture.mode != "RGB":
        picture = picture.convert("RGB")
    if alpha is not None:
        over_white = Image.new("RGB", picture.size, "white")
        over_white.paste(picture, mask=Image.fromarray(alpha))
        picture = over_white
    return Photo(_rgb_array(picture), profile if profile[16:20] == b"RGB " else None, alpha)


def _rgb_array(picture: Image.Image) -> np.ndarray:
    """In strips, since Pillow's own export holds two more copies of the picture at once."""
    width, height = picture.size
    pixels = np.empty((height, width, 3), np.uint8)
    step = max(1, (1 << 20) // width)
    for top in range(0, height, step):
        strip = picture.crop((0, top, width, min(top + step, height)))
        pixels[top : top + step] = np.asarray(strip)
    return pixels


def _printed_colours(picture: Image.Image, profile: bytes) -> Image.Image:
    try:
        converted = ImageCms.profileToProfile(
            picture, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError:
        return picture
    return converted or picture
