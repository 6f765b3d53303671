"""A matte from a map: how much of each pixel is subject, as in hair and fur."""

import cv2
import numpy as np

from saliency_core.inputs.strips import LazyRows, Rows, whole
from saliency_core.regions.scaling import (
    apply_fit,
    colour_moments,
    fit_lines,
    guided_rows,
    resize,
    shrink,
)
from saliency_core.rendering.closed_form import solve
from saliency_core.rendering.soft_edge import soft_edge
from saliency_core.rendering.subject import binarise

_MOST_PIXELS = 1_000_000
"""A larger picture's matte is solved at this area, and enlarged along the picture's edges."""
_REACH = 0.045
"""How far from the outline a pixel may be unknown, as a share of the root of the subject's area."""
_OUTWARD = 0.15
"""The share of that reach where the map is surely background. More lets in pieces of backdrop."""
_SURE = 2
"""A level of the map within this of 0 or 255."""
_EXPLAINED = 0.6, 0.8
"""The share of the two sides' variance that colour explains, for no trust and for full trust."""
_RIDGE = np.float32(1e-3)
_MAP_WEIGHT, _COLOUR_WEIGHT = 0.002, 0.01
_HAZE = 0.08
"""An alpha within this of 0 or 1 is mostly the solver's noise."""


def matte_of(pixels: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """All are uint8. The map's soft edge stays where colour cannot tell the two sides apart."""
    small = np.ascontiguousarray(shrink(pixels, _MOST_PIXELS))
    found: Rows = _solved(small, resize(saliency, *small.shape[:2]))
    if small.shape != pixels.shape:
        found = guided_rows(whole(found), small, pixels, radius=1, smoothing=1e-4)

    def compute(rows: slice) -> np.ndarray:
        return np.rint(_steeper(found[rows], 1 / (1 - 2 * _HAZE)) * 255).astype(np.uint8)

    return whole(LazyRows(saliency.shape, compute))


def _solved(pixels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    alpha = soft_edge(levels, slice(0, len(levels)))[0] / np.float32(255)
    reach = 1 + _REACH * np.sqrt(np.count_nonzero(binarise(levels)))
    depths = [
        cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 3)
        for side in (levels >= 255 - _SURE, levels <= _SURE)
    ]
    by_colour, trust = _colour_guess(pixels, depths, reach)
    unknown = (trust > 0) & ~_core(depths[0], reach) & ~_core(depths[1], _OUTWARD * reach)
    start, weight = alpha[unknown], _MAP_WEIGHT + _COLOUR_WEIGHT
    guess = (_MAP_WEIGHT * start + _COLOUR_WEIGHT * _steeper(by_colour[unknown], 1.5)) / weight
    found = solve(pixels, alpha, unknown, guess, weight).clip(0, 1)
    alpha[unknown] = start + trust[unknown] * (found - start)
    return alpha


def _core(depth: np.ndarray, reach: float) -> np.ndarray:
    """What is far from the outline, and the middle of each part that is too thin to have any."""
    deepest = cv2.dilate(depth, np.ones((7, 7), np.uint8))
    return (depth > reach) | ((depth > 1.5) & (depth >= 0.8 * deepest))


def _colour_guess(
    pixels: np.ndarray, depths: list[np.ndarray], reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's alpha by a linear fit to the colours on both sides nearby, and the trust in it.

    Grey on grey looks like a mix to the solver, which would smear a hard edge there.
    """
    step = max(1, int(reach / 3))
    grid, window = np.s_[::step, ::step], (2 * int(1.5 * reach / step) + 1,) * 2

    def nearby(values: np.ndarray) -> np.ndarray:
        return cv2.blur(cv2.blur(values, window), window)

    sides = [(depth[grid] > 0.3 * reach).astype(np.float32) for depth in depths]
    each = colour_moments(sides[0], np.ascontiguousarray(pixels[grid]))
    shares = [nearby(side) for side in sides]
    # Both sides weigh the same, so the variance to explain is a quarter.
    first, second = (
        nearby(each * side[..., None]) / (2 * share[..., None] + 1e-6)
        for side, share in zip(sides, shares, strict=True)
    )
    moments = first + second
    fit = fit_lines(moments, _RIDGE)
    covariance = moments[..., 4:7] - moments[..., :3] * moments[..., 3:4]
    explained = 4 * (fit[..., :3] * covariance).sum(axis=2) * (np.minimum(*shares) > 1e-3)
    trust = np.interp(explained, _EXPLAINED, (0, 1)).astype(np.float32)
    return apply_fit(fit, pixels, 0, len(pixels)), resize(trust, *pixels.shape[:2])


def _steeper(alpha: np.ndarray, slope: float) -> np.ndarray:
    return ((alpha - 0.5) * slope + 0.5).clip(0, 1)
