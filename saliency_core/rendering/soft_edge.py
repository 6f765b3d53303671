"""A cut-out's opacity from the map alone."""

import cv2
import numpy as np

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
