"""The white bands that img2dataset adds to make a picture square."""

import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from saliency_core.inputs.photos import Padding, Photo

_JPEG_BLOCK = 16


def unpadded(photo: Photo, metadata: Callable[[], bytes]) -> Photo:
    """The real picture. `metadata` reads the JSON beside it, and is called only if need be."""
    pixels = photo.pixels
    if pixels.shape[0] != pixels.shape[1] or photo.alpha is not None:
        return photo
    if not (_is_white(pixels[-1:]) or _is_white(pixels[None, :, -1])):
        return photo
    original = _original_size(metadata())
    return _trimmed(photo, *original) if original else photo


def _original_size(metadata: bytes) -> tuple[int, int] | None:
    try:
        fields = json.loads(metadata)
        width, height = int(fields["original_width"]), int(fields["original_height"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
    return (width, height) if width > 0 and height > 0 else None


def _trimmed(photo: Photo, original_width: int, original_height: int) -> Photo:
    side = len(photo.pixels)
    longer = max(original_width, original_height)
    width, height = (
        max(1, round(side * size / longer)) for size in (original_width, original_height)
    )
    left, top = (side - width) // 2, (side - height) // 2
    across = photo.pixels if width == side else photo.pixels.swapaxes(0, 1)
    start, length = left + top, min(width, height)
    # Cropped and stretched samples are square too, and their metadata looks the same.
    if not (_is_white(across[:start][::-1]) and _is_white(across[start + length :])):
        return photo
    pixels = np.ascontiguousarray(photo.pixels[top : top + height, left : left + width])
    padding = Padding(left, top, side - width - left, side - height - top)
    return replace(photo, pixels=pixels, padding=padding)


def _is_white(band: np.ndarray) -> bool:
    """Rows go outwards from the picture, whose colours JPEG smears into the first few."""
    near, far = band[:_JPEG_BLOCK], band[_JPEG_BLOCK:]
    return bool((not near.size or near.max(axis=2).mean() >= 240) and (far >= 248).all())
