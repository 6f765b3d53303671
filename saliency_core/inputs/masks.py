"""The one gate for ground-truth masks, and for saliency maps made elsewhere."""

import numpy as np
from PIL import Image

from saliency_core.errors import PictureError
from saliency_core.inputs.decoding import alpha_of, is_deep, open_picture, to_eight_bits

_HIGHEST_LABEL = 32
"""Values that stay at or below this are labels (0/1, or one number an object), not grey levels."""
_MOST_LABEL_COLOURS = 32


def decode_mask(data: bytes) -> np.ndarray:
    """Height x width, True on the object, however the mask was saved."""
    picture = open_picture(data)
    alpha = alpha_of(picture)
    if picture.format == "JPEG" and 0 < np.asarray(picture).max() <= _HIGHEST_LABEL:
        raise PictureError("Ambiguous mask: JPEG does not keep values such as 0 and 1. Use PNG.")
    if alpha is not None and not (opaque := _foreground(alpha)).all():
        return opaque
    if is_deep(picture):
        values = np.asarray(picture)
        if values.dtype.kind == "f" or values.max() > 255:
            values = to_eight_bits(values)
        return _foreground(values)
    if picture.mode in ("1", "L", "LA"):
        return _foreground(np.asarray(picture.convert("L")))
    return _coloured_foreground(picture)


def decode_map(data: bytes) -> np.ndarray:
    """Height x width uint8 saliency, not stretched. A cut-out's map is its alpha channel."""
    picture = open_picture(data)
    alpha = alpha_of(picture)
    if alpha is not None and alpha.min() <= 128:
        return alpha
    if is_deep(picture):
        values = np.asarray(picture)
        if values.dtype.kind != "f" and values.min() >= 0 and values.max() <= 255:
            return values.astype(np.uint8)
        return to_eight_bits(values)
    if picture.mode not in ("1", "L"):
        picture = picture.convert("RGBA")
    return np.asarray(picture.convert("L"))


def _foreground(levels: np.ndarray) -> np.ndarray:
    peak = int(levels.max())
    if peak <= _HIGHEST_LABEL:
        return levels > 0
    return levels > (128 if peak > 128 else peak // 2)


def _coloured_foreground(picture: Image.Image) -> np.ndarray:
    colours = picture.convert("RGBA")
    red, green, blue = (np.asarray(colours.getchannel(band)) for band in "RGB")
    brightest = np.maximum(np.maximum(red, green), blue)
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return _foreground(brightest)
    used = colours.getcolors(_MOST_LABEL_COLOURS)
    # A few flat colours on black are labels: one an object, some of them dark.
    if used and brightest.min() == 0 and not _has_soft_edges(np.array([rgb for _, rgb in used])):
        return brightest > 0
    mask = _foreground(brightest)
    if not mask.all() or (used and len(used) == 1):
        return mask
    if used and picture.mode == "P" and (indices := np.asarray(picture)).min() == 0:
        return indices > 0
    raise PictureError("Ambiguous mask: it has several colours, and none of them is dark.")


def _has_soft_edges(colours: np.ndarray) -> bool:
    """Whether all colours are shades of one, as when an edge was blended with black."""
    colours = colours[:, :3].astype(float)
    strongest = colours[colours.sum(axis=1).argmax()]
    shades = np.outer(colours @ strongest / (strongest @ strongest), strongest)
    return bool(np.abs(colours - shades).max() <= 2)
