"""A person's correction in the place of a prediction."""

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.content import Content
from saliency_core.inputs.opacity import decode_opacity
from saliency_core.inputs.photos import Photo
from saliency_core.inputs.strips import LazyRows
from saliency_core.rendering.kept import Restored
from saliency_core.rendering.sizing import Size, scaled

_ROUNDING = 0.015
_MOST_ROUNDING = 16
"""Programs round a side by up to this share of the longer one, or this many pixels."""


class Corrected(Restored):
    """Its map is the opacity of its cut-out too."""


def read_correction(photo: Photo, file: Content) -> Corrected:
    """Read a correction's file. The PictureError says that it, and not the photo, is at fault."""
    try:
        if file.problem:
            raise PictureError(file.problem)
        return corrected(photo, file.data)
    except PictureError as error:
        raise PictureError(f"Wrong correction: {error}") from None


def corrected(photo: Photo, file: bytes) -> Corrected:
    """Read a correction of any size that has the photo's shape. Raises PictureError."""
    left, top, right, bottom = photo.padding
    height, width = photo.pixels.shape[:2]
    size = left + width + right, top + height + bottom
    opacity = decode_opacity(file)
    if not _has_shape(found := (opacity.shape[1], opacity.shape[0]), size):
        raise PictureError("it is {}×{}, and the photo is {}×{}.".format(*found, *size))
    opacity = scaled(opacity, size)[top : top + height, left : left + width]
    return Corrected(LazyRows(opacity.shape, lambda rows: opacity[rows] / np.float32(255)), 1.0)


def _has_shape(found: Size, size: Size) -> bool:
    slack = np.clip(_ROUNDING * max(found), 1, _MOST_ROUNDING)
    return bool(abs(found[0] * size[1] - found[1] * size[0]) <= slack * sum(size))
