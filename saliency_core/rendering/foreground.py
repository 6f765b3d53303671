"""The subject's own colour at a cut-out's edge, where the photo has the background's too."""

from typing import NamedTuple

import cv2
import numpy as np

from saliency_core.rendering.subject import binarise

_GRID_SIDE = 300
"""Colours near the outline are averaged on a grid of at most about this many points a side."""
_WINDOW = (11, 11)
_THIN = 0.01
"""The weight of points at the outline, which decide only where a part or a gap has no others."""
_NOISE = 50
"""The least variance of a colour, in squared levels."""
_CAUTION_IF_SOFT, _CAUTION_IF_OPAQUE = 0.3, 10
"""How many times their variance two colours must differ by, for half of a mix to be undone."""
_POINTS_A_ROW = 1024


class EdgeColours:
    """The mean colours of the subject and of the background, near each place on the outline.

    A pixel is taken to be a mix of the two. Its colour tells the share of background, since the
    map's slope is no true matte, and that share is swapped for the subject's colour.
    """

    def __init__(self, pixels: np.ndarray, saliency: np.ndarray, alpha: np.ndarray | None) -> None:
        self._step = step = int(np.ceil(np.sqrt(saliency.size) / _GRID_SIDE))
        grid = np.s_[::step, ::step]
        colours = pixels[grid].astype(np.float32)
        squares = np.einsum("ijk,ijk->ij", colours, colours)
        moments = np.dstack([colours, squares, np.ones_like(squares)])
        if alpha is not None:
            moments[alpha[grid] < 255] = 0
        inside = binarise(saliency[grid])
        self._sums = [_sums_nearby(moments, side) for side in (inside, ~inside)]

    def unmixed(self, rgba: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """The subject's RGB for these pixels of a cut-out, at these places in the photo."""
        # OpenCV takes the places as a picture, of fewer than 32,768 rows.
        shape = (-(-len(xs) // _POINTS_A_ROW), _POINTS_A_ROW)
        x, y = (np.resize((each / self._step).astype(np.float32), shape) for each in (xs, ys))
        subject, behind = (_nearby(sums, x, y, len(xs)) for sums in self._sums)
        colours = rgba[:, :3]
        away = (behind.mean - subject.mean) * (subject.known & behind.known)[:, None]
        # Texture and shading are no background, though they may lean towards its colour.
        caution = np.where(rgba[:, 3] == 255, _CAUTION_IF_OPAQUE, _CAUTION_IF_SOFT)
        doubt = caution * (subject.variance + behind.variance + _NOISE)
        share = _dot(colours - subject.mean, away) / (_dot(away, away) + doubt)
        return np.rint(colours - share.clip(0, 1)[:, None] * away).clip(0, 255).astype(np.uint8)


class _Colours(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    known: np.ndarray


def _sums_nearby(moments: np.ndarray, side: np.ndarray) -> np.ndarray:
    clear = cv2.erode(side, np.ones((3, 3), np.uint8))
    weights = (clear + side * np.float32(_THIN)) * np.float32(1 / 255)
    return cv2.boxFilter(moments * weights[..., None], -1, _WINDOW, normalize=False)


def _nearby(sums: np.ndarray, x: np.ndarray, y: np.ndarray, count: int) -> _Colours:
    found = cv2.remap(sums, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    found = found.reshape(-1, sums.shape[2])[:count]
    weight = np.maximum(found[:, 4], _THIN / 10)
    mean = found[:, :3] / weight[:, None]
    return _Colours(
        mean, np.maximum(found[:, 3] / weight - _dot(mean, mean), 0), weight > _THIN / 2
    )


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)
