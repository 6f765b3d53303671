"""The subject alone: solid inside, soft at its edge, and nothing kept of the rest."""

import io
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms

from saliency_core.inputs.strips import LazyRows
from saliency_core.inputs.transparency import WHITE, Colour, lift_off
from saliency_core.rendering.foreground import EdgeColours
from saliency_core.rendering.subject import binarise

_EDGE_SHARE = 0.004
"""How far the soft edge reaches to each side of the outline, as a share of the picture's side."""
_LEVELS = np.arange(256)
_STEEPER = (2 * _LEVELS - 127).clip(0, 255).astype(np.uint8)
_DOUBLED = (2 * _LEVELS).clip(0, 255).astype(np.uint8)
_ABOVE_HALF = (2 * _LEVELS - 255).clip(0, 255).astype(np.uint8)


def soft_edge(saliency: np.ndarray, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """For some rows of a uint8 map: their opacity, and which pixels show and are near the outline.

    Opacity is the map's own slope near the outline, and 0 or 255 away from it.
    """
    reach = max(1, round(_EDGE_SHARE * np.sqrt(saliency.size)))
    above = min(reach, rows.start)
    mask = binarise(saliency[rows.start - above : rows.stop + reach])
    within = slice(above, above + rows.stop - rows.start)
    nearby = cv2.blur(mask, (2 * reach + 1,) * 2, borderType=cv2.BORDER_REPLICATE)[within]
    mask, alpha = mask[within], cv2.LUT(saliency[rows], _STEEPER)
    # Each bound closes in with the distance from the outline, on its own side of it only, so
    # that parts and gaps thinner than the edge survive.
    bound = cv2.LUT(nearby, _DOUBLED)
    np.minimum(alpha, np.maximum(bound, mask, out=bound), out=alpha)
    cv2.LUT(nearby, _ABOVE_HALF, dst=bound)
    np.maximum(alpha, np.minimum(bound, mask, out=bound), out=alpha)
    return alpha, (alpha > 0) & (nearby < 255)


def cut_out(
    pixels: np.ndarray, saliency: np.ndarray, own_alpha: np.ndarray | None, ground: Colour = WHITE
) -> LazyRows:
    """RGBA, with zeros wherever it is fully transparent.

    `own_alpha` is the photo file's, by which `pixels` were laid over `ground`.
    """
    edge = EdgeColours(pixels, saliency, own_alpha)

    def compute(rows: slice) -> np.ndarray:
        alpha, near = soft_edge(saliency, rows)
        colours = cv2.cvtColor(pixels[rows], cv2.COLOR_RGB2RGBA)
        if own_alpha is not None:
            lift_off(colours, own_alpha[rows], ground)
            np.minimum(alpha, own_alpha[rows], out=alpha)
            near &= own_alpha[rows] == 255
        colours[..., 3] = alpha
        ys, xs = np.divmod(np.flatnonzero(near), near.shape[1])
        if len(ys):
            colours[ys, xs, :3] = edge.unmixed(colours[ys, xs], ys + rows.start, xs)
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
