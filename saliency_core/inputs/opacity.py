"""A person's correction as an opacity, however their editor saved it."""

import cv2
import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.coco_masks import draw_outlines, is_outlines
from saliency_core.inputs.decoding import alpha_of, open_picture
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_pixels import LAST_CLASS_NUMBER, MaskPixels
from saliency_core.inputs.tones import (
    NOISE,
    border,
    counted,
    distance_from_shades,
    flat_pixels,
    is_cut_out,
    is_drawn_on_black,
    looks_like_photo,
)

_NEAR_BLACK = 48
"""Editors' blacks, such as #231f20, and what a brush of 90% leaves, are darker than this."""
_PAINTED = np.ones((5, 5), np.uint8)
_SAMPLED = 100_000
_REMEDY = "Paint the subject white, and the rest black."


def decode_opacity(data: bytes) -> np.ndarray:
    """Height x width of uint8, with 255 on the subject. Raises PictureError."""
    if is_outlines(data):
        return draw_outlines(data, Labels())[0] * np.uint8(255)
    picture = open_picture(data)
    pixels, alpha = MaskPixels.of(picture), alpha_of(picture)
    if alpha is None:
        return _tidied(_brightness(pixels))
    alpha = _stretched(alpha)  # a layer is often half transparent, to show the photo
    if not alpha.any() or not _has_black_ground(pixels, alpha > 128):
        return _tidied(alpha)
    return _tidied(cv2.multiply(_brightness(pixels.less(alpha == 0)), alpha, scale=1 / 255))


def _has_black_ground(pixels: MaskPixels, opaque: np.ndarray) -> bool:
    """Whether the picture is a mask with parts erased, and not a cut-out or a layer."""
    ground = border(opaque & (pixels.levels <= _NEAR_BLACK)).mean()
    if not is_cut_out(~opaque) or (ground > 0.5 and flat_pixels(pixels.values).mean() > 0.5):
        return True
    return bool(ground and is_drawn_on_black(pixels.values, opaque))


def _brightness(pixels: MaskPixels) -> np.ndarray:
    levels = pixels.levels
    if looks_like_photo(levels):
        raise PictureError(f"it looks like a photo. {_REMEDY}")
    if pixels.coloured:
        levels = _colour_as_white(pixels)
    elif _is_numbered(levels):
        return (levels > 0) * np.uint8(255)
    if pixels.jpeg:  # it rings at every edge
        levels = _stretched(levels.clip(NOISE) - np.uint8(NOISE), 255 - 2 * NOISE)
    return levels


def _is_numbered(levels: np.ndarray) -> bool:
    """Whether objects have the numbers 1, 2 and so on, as a program writes them."""
    used = counted(levels)[0]
    is_counting = 0 < used[-1] <= LAST_CLASS_NUMBER and np.count_nonzero(used) == used[-1]
    return bool(is_counting and (used[-1] == 1 or flat_pixels(levels)[levels > 0].mean() > 0.5))


def _colour_as_white(pixels: MaskPixels) -> np.ndarray:
    """Any colour on black marks the subject in full, however dark it is."""
    levels, values = pixels.levels, pixels.values
    darkest = np.minimum(np.minimum(values >> 16, values >> 8 & 255), values & 255)
    vivid = (levels - darkest > NOISE) & (levels > _NEAR_BLACK)
    if not vivid.any():
        return levels
    is_few = len(pixels.used[0]) <= NOISE
    if levels.min() > _NEAR_BLACK:
        light = levels > 128
        if len(pixels.used[0]) == 2 and light.any() and not light.all():
            return light * np.uint8(255)  # as matplotlib saves a mask
        if pixels.indices is not None and is_few and pixels.indices.min() == 0:
            return (pixels.indices > 0) * np.uint8(255)
        raise PictureError(f"it has colours, and no black for the background. {_REMEDY}")
    lit = values[levels > _NEAR_BLACK]
    colours = lit[:: 1 + len(lit) // _SAMPLED, None] >> np.array([16, 8, 0]) & 255
    if np.percentile(distance_from_shades(colours), 90 if pixels.jpeg else 100) <= NOISE:
        return _stretched(levels, int(np.median(levels[vivid])) if pixels.jpeg else None)
    if not is_few and flat_pixels(values)[vivid].mean() < 0.5:
        raise PictureError(f"it looks like a photo. {_REMEDY}")
    return np.where(vivid, np.uint8(255), levels)


def _stretched(levels: np.ndarray, white: int | None = None) -> np.ndarray:
    return cv2.convertScaleAbs(levels, alpha=255 / max(1, white or int(levels.max())))


def _tidied(opacity: np.ndarray) -> np.ndarray:
    """Make areas of near-black black and of near-white white. Soft edges stay as they are."""
    return ~_without_dim_paint(~_without_dim_paint(opacity))


def _without_dim_paint(opacity: np.ndarray) -> np.ndarray:
    """Paint leaves an area of one tone, where a soft edge has about as much of every tone."""
    counts = np.zeros(256, int)
    used, amounts = counted(opacity)
    counts[used] = amounts
    for tone in range(_NEAR_BLACK, 0, -1):
        if counts[tone] > 4 * counts[tone + 1 : tone + 17].max():
            paint = cv2.erode((opacity == tone).view(np.uint8), _PAINTED)
            with_rim = cv2.dilate(paint, _PAINTED, iterations=3).view(bool)
            opacity = np.where(with_rim & (opacity <= tone), np.uint8(0), opacity)
    return opacity
