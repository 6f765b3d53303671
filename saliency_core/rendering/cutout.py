"""The subject alone: solid inside, soft at its edge, and nothing kept of the rest."""

import io
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageCms

from saliency_core.inputs.strips import LazyRows
from saliency_core.inputs.transparency import WHITE, Colour, lift_off
from saliency_core.rendering.foreground import EdgeColours
from saliency_core.rendering.matte import matte_of
from saliency_core.rendering.soft_edge import soft_edge

Edge = Literal["soft", "matte", "given"]
"""Where the opacity comes from: the map's slope, a solved matte, or the map as it is."""


def cut_out(
    pixels: np.ndarray,
    saliency: np.ndarray,
    own_alpha: np.ndarray | None,
    ground: Colour = WHITE,
    edge: Edge = "soft",
) -> LazyRows:
    """RGBA, with zeros wherever it is fully transparent.

    `own_alpha` is the photo file's, by which `pixels` were laid over `ground`.
    """
    if edge == "matte":
        saliency = matte_of(pixels, saliency)
    edge_colours = EdgeColours(pixels, saliency, own_alpha)

    def compute(rows: slice) -> np.ndarray:
        alpha, near = soft_edge(saliency, rows)
        if edge != "soft":
            alpha = saliency[rows].copy()
            near = (alpha > 0) & (near | (alpha < 255))
        colours = cv2.cvtColor(pixels[rows], cv2.COLOR_RGB2RGBA)
        if own_alpha is not None:
            lift_off(colours, own_alpha[rows], ground)
            np.minimum(alpha, own_alpha[rows], out=alpha)
            near &= own_alpha[rows] == 255
        colours[..., 3] = alpha
        ys, xs = np.divmod(np.flatnonzero(near), near.shape[1])
        if len(ys):
            colours[ys, xs, :3] = edge_colours.unmixed(colours[ys, xs], ys + rows.start, xs)
        return cv2.copyTo(colours, alpha, np.zeros_like(colours))

    return LazyRows((*saliency.shape, 4), compute)


def over_colour(cutout: LazyRows, colour: str, icc_profile: bytes | None) -> LazyRows:
    """RGB of a cut-out on what shows as the sRGB colour #rrggbb, under the photo's profile."""
    behind = np.frombuffer(_in_profile(bytes.fromhex(colour[1:]), icc_profile), np.uint8)

    def compute(rows: slice) -> np.ndarray:
        strip = cutout[rows]
        alpha = strip[..., 3:].astype(np.uint16)
        return ((strip[..., :3] * alpha + behind * (255 - alpha) + 127) // 255).astype(np.uint8)

    return LazyRows((*cutout.shape[:2], 3), compute)


@lru_cache(maxsize=8)
def _in_profile(srgb: bytes, profile: bytes | None) -> bytes:
    if not profile:
        return srgb
    pixel = Image.frombytes("RGB", (1, 1), srgb)
    try:
        ImageCms.profileToProfile(
            pixel,
            ImageCms.createProfile("sRGB"),
            io.BytesIO(profile),
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            inPlace=True,
            flags=ImageCms.Flags.NOOPTIMIZE,
        )
    except ImageCms.PyCMSError:  # Viewers ignore such a profile too.
        return srgb
    return pixel.tobytes()
