"""Measures that tell masks, maps and photos apart."""

import numpy as np
from PIL import Image

NOISE = 32
"""Levels this near to black or to the brightest may be a lossy format's. No soft mask is as dim."""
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


def counted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in rising order, and how many pixels have each."""
    if values.dtype != np.uint8:
        return np.unique(values, return_counts=True)
    peak, lit = values.max(initial=0), np.count_nonzero(values)
    if 0 < lit < values.size and np.count_nonzero(values == peak) == lit:  # as most masks are
        return np.array([0, peak], int), np.array([values.size - lit, lit])
    counts = np.array(Image.fromarray(values.reshape(1, -1)).histogram())
    return np.flatnonzero(counts), counts[counts > 0]


def looks_like_photo(levels: np.ndarray) -> bool:
    """Whether most pixels have a middle tone, and differ from their neighbours."""
    used, counts = counted(levels)
    between = (used > int(used[0]) + NOISE) & (used < int(used[-1]) - NOISE)
    mostly = len(used) > 3 and 2 * counts[between].sum() > levels.size
    return bool(mostly and flat_pixels(levels).mean() < 0.5)


def is_drawn_on_black(values: np.ndarray, opaque: np.ndarray) -> bool:
    """Whether what shows is a mask in itself: flat black, and something else that is flat."""
    flat = values[opaque & flat_pixels(values)]
    black = np.count_nonzero(flat == 0)
    return bool(2 * len(flat) > opaque.sum() and len(flat) / 100 < black < len(flat))
