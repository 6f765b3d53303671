"""More pictures to train on, made from a photo without looking at its mask.

Every photo in a saliency dataset has a subject, mostly whole and in the middle. Corners and blanks
teach that there may be none. Close-ups teach that a subject cut by the frame is still one. What a
view shows is decided in training, from the mask of the day.
"""

import hashlib
from collections.abc import Iterator

import cv2
import numpy as np

from saliency_core.regions.scaling import resize

Extent = tuple[float, float, float, float]
"""Top, bottom, left and right, as shares of the photo's height and width."""

_CORNERS, _CLOSE_UPS, _BLANKS = 0.12, 0.12, 0.04
VIEWS_A_PHOTO = 1 + _CORNERS + _CLOSE_UPS + _BLANKS


def extra_views(pixels: np.ndarray) -> Iterator[tuple[str, np.ndarray, Extent]]:
    """The few views that fall to this photo, by a draw that its content seeds."""
    random = np.random.default_rng(list(hashlib.sha256(pixels.tobytes()).digest()))
    if random.random() < _CORNERS:
        yield "corner", *corner(pixels, random)
    if random.random() < _CLOSE_UPS:
        yield "close", *close_up(pixels, random)
    if random.random() < _BLANKS:
        yield "blank", blank(pixels.shape[0], pixels.shape[1], random), (0, 1, 0, 1)


def corner(pixels: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, Extent]:
    """A corner of the photo, enlarged or mirrored outwards to the photo's size."""
    side = random.uniform(0.25, 0.4)
    top, left = random.choice([0, 1 - side], 2)
    box = (top, top + side, left, left + side)
    piece = cut(pixels, box)
    height, width = pixels.shape[:2]
    if random.random() < 0.5:
        return resize(piece, height, width), box
    padding = ((0, height - piece.shape[0]), (0, width - piece.shape[1]), (0, 0))
    return np.pad(piece, padding, mode="symmetric"), box


def close_up(pixels: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, Extent]:
    """A part that reaches from a corner of the photo to about its middle, enlarged."""
    tall, wide = random.uniform(0.45, 0.7, 2)
    top, left = random.choice([0, 1 - tall]), random.choice([0, 1 - wide])
    box = (top, top + tall, left, left + wide)
    return resize(cut(pixels, box), *pixels.shape[:2]), box


def cut(picture: np.ndarray, box: Extent) -> np.ndarray:
    height, width = picture.shape[:2]
    top, bottom, left, right = (np.array(box) * (height, height, width, width)).astype(int)
    return picture[top : bottom + 1, left : right + 1]


def blank(height: int, width: int, random: np.random.Generator) -> np.ndarray:
    """Flat colour, a gradient, stripes, checks or noise, between two random colours."""
    y, x = np.mgrid[:height, :width] / max(height, width)
    angle = random.choice([0, np.pi / 2, random.uniform(0, np.pi)])
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    waves = random.uniform(30, 200)
    grain = random.choice([0.1, 1, 2, 4, 8])
    patterns = (
        lambda: np.zeros((height, width)),
        lambda: along,
        lambda: np.tanh(np.sin(along * waves) * random.uniform(1, 9)),
        lambda: np.sign(np.sin(along * waves) * np.sin(across * waves)),
        lambda: cv2.GaussianBlur(random.random((height, width)), (0, 0), grain),
        lambda: cv2.GaussianBlur(random.random((height, width, 3)), (0, 0), grain),
    )
    pattern = np.atleast_3d(patterns[random.integers(len(patterns))]())
    pattern = (pattern - pattern.min()) / max(np.ptp(pattern), 1e-9)
    first, second = random.uniform(-60, 315, (2, random.choice([1, 3]))).clip(0, 255)
    noise = random.normal(0, random.choice([0, 0, 3]), (height, width, 3))
    return (first + (second - first) * pattern + noise).clip(0, 255).astype(np.uint8)
