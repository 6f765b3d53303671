"""The subject alone: solid inside, soft at its edge, and nothing kept of the rest."""

import io
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms

from saliency_core.inputs.strips import LazyRows, strips
from saliency_core.inputs.transparency import WHITE, Colour, lift_off
from saliency_core.rendering.foreground import EdgeColours
from saliency_core.rendering.matte import matte_of

_RIM_SHARE = 0.002
"""Opaque pixels this near a transparent one may hold some background: a share of the side."""
_UNMIXED_AT_ONCE = 1 << 18
"""Pixels. A strip full of hair would otherwise take some 100 MB."""


def cut_out(
    pixels: np.ndarray,
    saliency: np.ndarray,
    own_alpha: np.ndarray | None,
    ground: Colour = WHITE,
    refine: bool = True,
) -> LazyRows:
    """Return the subject as RGBA, with zeros wherever it is fully transparent.

    `own_alpha` is the photo file's, by which `pixels` were laid over `ground`.
    Without `refine`, the map is the opacity as it is.
    """
    matte = matte_of(pixels, saliency) if refine else saliency
    edge_colours = EdgeColours(pixels, matte, own_alpha)

    def compute(rows: slice) -> np.ndarray:
        alpha, near = matte[rows].copy(), _near_edge(matte, rows)
        colours = cv2.cvtColor(pixels[rows], cv2.COLOR_RGB2RGBA)
        if own_alpha is not None:
            lift_off(colours, own_alpha[rows], ground)
            np.minimum(alpha, own_alpha[rows], out=alpha)
            near &= own_alpha[rows] == 255
        colours[..., 3] = alpha
        for part in strips(near.shape, _UNMIXED_AT_ONCE):
            ys, xs = np.divmod(np.flatnonzero(near[part]), near.shape[1])
            if len(ys := ys + part.start):
                colours[ys, xs, :3] = edge_colours.unmixed(colours[ys, xs], ys + rows.start, xs)
        return cv2.copyTo(colours, alpha, np.zeros_like(colours))

    return LazyRows((*matte.shape, 4), compute)


def _near_edge(matte: np.ndarray, rows: slice) -> np.ndarray:
    """Return which pixels of these rows show, and are partly transparent or on the rim."""
    reach = max(1, round(_RIM_SHARE * np.sqrt(matte.size)))
    above = min(reach, rows.start)
    square = np.ones((2 * reach + 1,) * 2, np.uint8)
    least = cv2.erode(matte[rows.start - above : rows.stop + reach], square)
    alpha = matte[rows]
    return (alpha > 0) & ((alpha < 255) | (least[above : above + len(alpha)] < 128))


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
