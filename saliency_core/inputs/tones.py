"""Measures that tell masks, maps and photos apart."""

import numpy as np

_STRAY_SHARE = 0.01


def border(pixels: np.ndarray) -> np.ndarray:
    """The pixels along the picture's frame."""
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def is_cut_out(transparent: np.ndarray) -> bool:
    """Whether more is transparent than the stray pixel or row that an editor may leave."""
    return bool(transparent.mean() > _STRAY_SHARE)


def brightest_channel(rgb: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2])


def distance_from_shades(colours: np.ndarray) -> np.ndarray:
    """How many levels each of (n, 3) colours is from being the brightest one mixed with black."""
    colours = colours.astype(np.float32)
    strongest = colours[colours.sum(axis=1).argmax()]
    shades = np.outer(colours @ strongest / max(strongest @ strongest, 1), strongest)
    return np.abs(colours - shades).max(axis=1)


def unlike_neighbours(values: np.ndarray) -> np.ndarray:
    """How many of each pixel's four neighbours differ from it."""
    unlike = np.zeros(values.shape, np.uint8)
    across, down = values[:, 1:] != values[:, :-1], values[1:] != values[:-1]
    unlike[:, 1:] += across
    unlike[:, :-1] += across
    unlike[1:] += down
    unlike[:-1] += down
    return unlike


def flat_pixels(values: np.ndarray) -> np.ndarray:
    return unlike_neighbours(values) == 0
