"""gPb-owt-ucm (Arbeláez, Maire, Fowlkes and Malik, TPAMI 2011): the HARF paper's tree."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage

from saliency_core.regions.contours.half_discs import (
    NORMALS,
    half_disc_gradient,
    histogram_planes,
    sharpened,
)
from saliency_core.regions.contours.owt import oriented_watershed
from saliency_core.regions.contours.spectral import spectral_gradient
from saliency_core.regions.contours.textons import TEXTON_COUNT, textons
from saliency_core.regions.contours.ucm import Hierarchy, merge_by_contour
from saliency_core.regions.tree import Tree, pruned

# The weights that the authors learned on BSDS500's training photos, for L, a, b and textons:
# each disc's radius, with its weights in mPb and in gPb.
_CUE_WEIGHTS = (
    {3: (0.0146, 0.0), 5: (0.0145, 0.0), 10: (0.0163, 0.0039)},
    {5: (0.0210, 0.0050), 10: (0.0243, 0.0058), 20: (0.0287, 0.0069)},
    {5: (0.0166, 0.0040), 10: (0.0185, 0.0044), 20: (0.0204, 0.0049)},
    {5: (0.0101, 0.0024), 10: (0.0111, 0.0027), 20: (0.0141, 0.0170)},
)
_SPECTRAL_WEIGHT = 0.0074
# Brings mPb to about 0..1, on which the paper's affinity scale cuts the graph. Chosen on DUTS.
_CONTOUR_GAIN = 8
_BINS = 25
_CHROMA_RANGE = (-73, 95)

# A wider disc is taken over square cells of pixels, so that it costs less and not more.
_RADIUS_IN_CELLS = 5
_LARGEST_CELL = 4


def contour_tree(pixels: np.ndarray, leaf_count: int) -> Tree:
    """The `leaf_count` regions with the strongest contours (fewer if the photo has no more)."""
    tree = contour_hierarchy(pixels).tree
    return pruned(tree.leaves, tree.parent, leaf_count)


def contour_hierarchy(pixels: np.ndarray) -> Hierarchy:
    return merge_by_contour(*oriented_watershed(global_pb(pixels)))


def global_pb(pixels: np.ndarray) -> np.ndarray:
    """The (8, H, W) strength of a contour at each orientation, for an RGB uint8 photo."""
    multiscale, local = local_pb(pixels)
    if not multiscale.any():
        # The eigenvectors of a blank photo are waves, whose slopes would pass for contours.
        return local
    contours = np.minimum(_CONTOUR_GAIN * thinned(multiscale), 1)
    return local + _SPECTRAL_WEIGHT * spectral_gradient(contours)


def local_pb(pixels: np.ndarray) -> np.ndarray:
    """The local cues weighted in two ways, as (2, 8, H, W): mPb, and their share of gPb."""
    height, width = pixels.shape[:2]
    margins = ((0, -height % _LARGEST_CELL), (0, -width % _LARGEST_CELL), (0, 0))
    pixels = np.pad(pixels, margins, "symmetric")
    size = pixels.shape[1], pixels.shape[0]

    by_radius: dict[int, np.ndarray] = {}
    for planes, weights in zip(_cues(pixels), _CUE_WEIGHTS, strict=True):
        for radius, pair in weights.items():
            cell = max(1, radius // _RADIUS_IN_CELLS)
            cells = _resized(planes, (size[0] // cell, size[1] // cell), cv2.INTER_AREA)
            gradient = sharpened(half_disc_gradient(cells, radius // cell), radius // cell)
            if radius not in by_radius:
                by_radius[radius] = np.zeros((2, *gradient.shape), np.float32)
            for total, weight in zip(by_radius[radius], pair, strict=True):
                total += weight * gradient

    signals = np.zeros((2, len(NORMALS), height, width), np.float32)
    for totals in by_radius.values():
        for signal, total in zip(signals, totals, strict=True):
            signal += _resized(total, size, cv2.INTER_CUBIC)[:, :height, :width]
    return np.maximum(signals, 0, out=signals)


def thinned(signal: np.ndarray) -> np.ndarray:
    """The strongest orientation's signal where it peaks across the contour, and 0 elsewhere."""
    strength, orientation = signal.max(axis=0), signal.argmax(axis=0)
    y, x = np.indices(strength.shape, np.float32)
    right, down = (f(NORMALS).astype(np.float32)[orientation] for f in (np.cos, np.sin))
    ahead, behind = (
        ndimage.map_coordinates(strength, [y + s * down, x + s * right], order=1, mode="nearest")
        for s in (1, -1)
    )
    return strength * (strength >= np.maximum(ahead, behind))


def _cues(pixels: np.ndarray) -> Iterator[np.ndarray]:
    lightness, *chroma = cv2.split(cv2.cvtColor(pixels / np.float32(255), cv2.COLOR_RGB2Lab))
    yield histogram_planes(_binned(lightness, 0, 100), _BINS, spread=0.1 * _BINS)
    for channel in chroma:
        yield histogram_planes(_binned(channel, *_CHROMA_RANGE), _BINS, spread=0.05 * _BINS)
    yield histogram_planes(textons(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)), TEXTON_COUNT)


def _binned(channel: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.clip((channel - low) * (_BINS / (high - low)), 0, _BINS - 1).astype(np.uint8)


def _resized(planes: np.ndarray, size: tuple[int, int], interpolation: int) -> np.ndarray:
    if planes.shape[1:] == size[::-1]:
        return planes
    return np.stack([cv2.resize(plane, size, interpolation=interpolation) for plane in planes])
