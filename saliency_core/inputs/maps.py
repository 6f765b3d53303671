"""The one gate for saliency maps made elsewhere."""

import math

import cv2
import numpy as np
from PIL import Image

from saliency_core.errors import PictureError
from saliency_core.inputs.decoding import alpha_of, is_deep, open_picture, to_eight_bits
from saliency_core.inputs.grey_png import plain_grey
from saliency_core.inputs.tones import border, brightest_channel, distance_from_shades, is_cut_out

_OVERSHOOT = 0.02
"""Of the range: what rounding or cubic resizing adds to a map."""
_TINT = 8
"""Levels by which a lossy format may part the channels of grey."""
_SAME_SHAPE = 0.03


def decode_map(data: bytes) -> np.ndarray:
    """Height x width uint8 saliency, not stretched. A cut-out's map is its alpha channel."""
    plain = plain_grey(data)
    saliency, is_sure = (plain[0], False) if plain else _levels(open_picture(data))
    if not is_sure and _is_on_white(saliency):
        raise PictureError(
            "Not a saliency map: it shows something grey on white, like a cut-out on a "
            "background. In a map the background is black."
        )
    return saliency


def _levels(picture: Image.Image) -> tuple[np.ndarray, bool]:
    """The map, and whether it is beyond doubt one: an opacity, or numbers of many bits."""
    alpha = alpha_of(picture)
    if alpha is not None and 0 < alpha.min() == alpha.max():
        alpha = None  # an overlay's even opacity
    if alpha is not None and is_cut_out(alpha <= 128):
        return alpha, True
    if is_deep(picture):
        return _from_deep(np.asarray(picture)), True
    grey = picture.mode in ("1", "L", "LA")
    saliency = (
        np.asarray(picture.convert("L")) if grey else _tone(np.asarray(picture.convert("RGBA")))
    )
    if saliency is None and alpha is not None and alpha.min() <= 128:
        return alpha, True  # a subject that all but fills its frame
    if saliency is None:
        raise PictureError(
            "Not a saliency map: it is in colour, like a heat map in jet or viridis, a photo or "
            "a cut-out on a background. Save the map itself, in grey."
        )
    return saliency, False


def fit_to_mask(saliency: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The map at the mask's size. Many networks save squares, so only a turn is refused."""
    if saliency.shape == mask.shape:
        return saliency
    (height, width), (rows, columns) = saliency.shape, mask.shape
    ours, theirs = math.log(width / height), math.log(columns / rows)
    if (width, height) == (rows, columns) or abs(ours + theirs) < _SAME_SHAPE < abs(ours):
        raise PictureError(
            f"Mask of another size: it is {columns}x{rows}, and the map is {width}x{height}, "
            "so one of them is sideways."
        )
    return cv2.resize(saliency, (columns, rows), interpolation=cv2.INTER_LINEAR)


def _from_deep(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise PictureError("Not a saliency map: some of its values are NaN or infinite.")
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind != "f":
        if low >= 0:
            return values.astype(np.uint8) if high <= 255 else to_eight_bits(values)
    else:
        # Logits stay far below 128, and are not whole numbers.
        in_levels = high > 128 or (high > 1 and np.array_equal(values, values.round()))
        full = 255 if in_levels else 1
        if low / full >= -_OVERSHOOT and high / full <= 1 + _OVERSHOOT:
            return np.rint(values * (255 / full)).clip(0, 255).astype(np.uint8)
    raise PictureError(
        f"Ambiguous map: its values run from {low:.3g} to {high:.3g}. Save them from 0 to 1: "
        "if they are logits, apply the sigmoid."
    )


def _tone(rgba: np.ndarray) -> np.ndarray | None:
    """The levels of a picture in grey or in shades of one colour, and None for any other."""
    levels = brightest_channel(rgba)
    tinted = levels - np.minimum(np.minimum(rgba[..., 0], rgba[..., 1]), rgba[..., 2]) > _TINT
    if tinted.mean() <= 0.001:
        return cv2.cvtColor(rgba, cv2.COLOR_RGBA2GRAY)
    lit = rgba[levels > 0][:, :3]
    return levels if levels.min() == 0 and distance_from_shades(lit).max() <= 2 else None


def _is_on_white(saliency: np.ndarray) -> bool:
    """Whether a white frame surrounds middle tones, which no method's map does."""
    if (border(saliency) >= 250).mean() < 0.75:
        return False
    subject = saliency[saliency < 224]
    return len(subject) > saliency.size / 100 and bool((subject > 32).mean() > 0.5)
