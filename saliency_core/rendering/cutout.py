"""The subject alone: solid inside, soft at its edge, and nothing kept of the rest."""

import cv2
import numpy as np

from saliency_core.rendering.subject import binarise

_EDGE_SHARE = 0.004
"""How far the soft edge reaches to each side of the outline, as a share of the picture's side."""
_LEVELS = np.arange(256)
_STEEPER = (2 * _LEVELS - 127).clip(0, 255).astype(np.uint8)
_DOUBLED = (2 * _LEVELS).clip(0, 255).astype(np.uint8)
_ABOVE_HALF = (2 * _LEVELS - 255).clip(0, 255).astype(np.uint8)
_STRIP_PIXELS = 1 << 20


def soft_alpha(saliency: np.ndarray) -> np.ndarray:
    """Opacity from a uint8 map: the map's own slope near the outline, and 0 or 255 away from it."""
    mask = binarise(saliency)
    side = 2 * max(1, round(_EDGE_SHARE * np.sqrt(saliency.size))) + 1
    nearby = cv2.blur(mask, (side, side), borderType=cv2.BORDER_REPLICATE)
    alpha = cv2.LUT(saliency, _STEEPER)
    # Each bound closes in with the distance from the outline, on its own side of it only, so
    # that parts and gaps thinner than the edge survive.
    bound = cv2.LUT(nearby, _DOUBLED)
    np.minimum(alpha, np.maximum(bound, mask, out=bound), out=alpha)
    cv2.LUT(nearby, _ABOVE_HALF, dst=bound)
    return np.maximum(alpha, np.minimum(bound, mask, out=bound), out=alpha)


def cut_out(pixels: np.ndarray, saliency: np.ndarray, own_alpha: np.ndarray | None) -> np.ndarray:
    """RGBA, with zeros wherever it is fully transparent. `own_alpha` is the photo file's."""
    alpha = soft_alpha(saliency)
    if own_alpha is not None:
        np.minimum(alpha, own_alpha, out=alpha)
    cutout = np.zeros((*alpha.shape, 4), np.uint8)
    for strip in _strips(alpha):
        opaque = cv2.cvtColor(pixels[strip], cv2.COLOR_RGB2RGBA)
        if own_alpha is not None:
            _take_off_white(opaque, own_alpha[strip])
        opaque[..., 3] = alpha[strip]
        cv2.copyTo(opaque, alpha[strip], cutout[strip])
    return cutout


def over_colour(cutout: np.ndarray, colour: str) -> np.ndarray:
    """RGB of a cut-out on a plain #rrggbb."""
    behind = np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)
    flat = np.empty((*cutout.shape[:2], 3), np.uint8)
    for strip in _strips(flat[..., 0]):
        alpha = cutout[strip, :, 3:].astype(np.uint16)
        flat[strip] = (cutout[strip, :, :3] * alpha + behind * (255 - alpha) + 127) // 255
    return flat


def _take_off_white(pixels: np.ndarray, alpha: np.ndarray) -> None:
    """The photo was laid over white, which would show as a halo around the cut-out."""
    partly = (alpha > 0) & (alpha < 255)
    darkness = (255 - pixels[partly, :3]) * (255 / alpha[partly, None])
    pixels[partly, :3] = np.rint(255 - darkness).clip(0, 255)


def _strips(plane: np.ndarray) -> list[slice]:
    step = max(1, _STRIP_PIXELS // plane.shape[1])
    return [slice(top, top + step) for top in range(0, len(plane), step)]
