"""Pictures with no subject, made from a photo without looking at its mask.

Every photo in a saliency dataset has a subject, so a model that never saw these would find one
in anything. Whether a corner really is empty is decided in training, from the mask of the day.
"""

import cv2
import numpy as np

from saliency_core.regions.scaling import resize

Box = tuple[float, float, float, float]
"""Top, bottom, left and right, as shares of the photo's height and width."""


def corner(pixels: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, Box]:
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


def cut(picture: np.ndarray, box: Box) -> np.ndarray:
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
