"""The ground that a transparent picture is laid on, so that a model can see its subject."""

import cv2
import numpy as np
from PIL import Image

from saliency_core.inputs.strips import strips

Colour = tuple[int, int, int]
WHITE: Colour = (255, 255, 255)

_GROUNDS = (WHITE, (0, 0, 0), (128, 128, 128), (70, 110, 170), (90, 150, 80))
_ALIKE = 40
"""A colour within so many levels of the ground, in every channel, is hard to tell from it."""
_NEGLIGIBLE = 0.05
_SAMPLED_SIDE = 512


def choose_ground(pixels: np.ndarray, alpha: np.ndarray) -> Colour:
    """The first ground that hides little of the subject and of its rim, or that hides least."""
    sample = np.s_[:: 1 + len(alpha) // _SAMPLED_SIDE, :: 1 + alpha.shape[1] // _SAMPLED_SIDE]
    pixels, alpha = pixels[sample], alpha[sample]
    visible = alpha > alpha.max() // 2
    if visible.all() or not visible.any():
        return WHITE
    rim = visible & ~cv2.erode(visible.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    parts = [pixels[where].astype(np.int16) for where in (visible, rim)]

    def hidden(ground: Colour) -> float:
        shares = [(np.abs(part - ground) <= _ALIKE).all(axis=1).mean() for part in parts]
        return max(*shares, _NEGLIGIBLE)

    return min(_GROUNDS, key=hidden)


def lay_over(pixels: np.ndarray, alpha: np.ndarray, ground: Colour) -> None:
    """Blend RGB pixels with a plain colour, in place."""
    for rows in strips(alpha.shape):
        strip = Image.fromarray(pixels[rows])
        flat = Image.new("RGB", strip.size, ground)
        flat.paste(strip, mask=Image.fromarray(alpha[rows]))
        pixels[rows] = np.asarray(flat)


def lift_off(pixels: np.ndarray, alpha: np.ndarray, ground: Colour) -> None:
    """Undo `lay_over` in the first three channels, wherever a pixel shows at all."""
    partly = (alpha > 0) & (alpha < 255)
    difference = (pixels[partly, :3] - np.array(ground)) * (255 / alpha[partly, None])
    pixels[partly, :3] = np.rint(ground + difference).clip(0, 255)
