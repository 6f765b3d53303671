"""Pictures at another size, and a cut-out trimmed to its subject."""

import math
from fractions import Fraction

import cv2
import numpy as np

from saliency_core.inputs.photos import Photo
from saliency_core.inputs.strips import LazyRows
from saliency_core.rendering.cutout import Edge, cut_out
from saliency_core.rendering.options import OutputOptions, Shape
from saliency_core.rendering.subject import Box

_CONTEXT = 0.02
"""Around the subject, for its soft edge and the colours behind it: a share of its longer side."""

Size = tuple[int, int]
"""Width and height."""


def fitted(size: Size, max_size: int | None) -> Size:
    """At most `max_size` on the longer side, and never larger."""
    if max_size is None or max(size) <= max_size:
        return size
    width, height = (max(1, round(side * max_size / max(size))) for side in size)
    return width, height


def shrunk(pixels: np.ndarray, max_size: int | None) -> np.ndarray:
    return scaled(pixels, fitted((pixels.shape[1], pixels.shape[0]), max_size))


def scaled(pixels: np.ndarray, size: Size) -> np.ndarray:
    if size == pixels.shape[1::-1]:
        return pixels
    smaller = math.prod(size) < math.prod(pixels.shape[:2])
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if smaller else cv2.INTER_CUBIC)


def trimmed(
    photo: Photo,
    saliency: np.ndarray,
    subject: Box | None,
    shape: Shape | None,
    options: OutputOptions,
    edge: Edge,
) -> LazyRows:
    """RGBA with the subject at its centre. The photo is scaled first, so the edge is made last."""
    everything = Box(0, 0, *saliency.shape[::-1])
    subject = subject or everything
    frame = _frame(subject, shape, options.trim or 0)
    size = shape.size if shape else options.size_of(Fraction(*frame))
    width, height = size or fitted(frame, options.max_size)
    scale = min(width / frame[0], height / frame[1])
    source = subject.grown(2 + round(_CONTEXT * max(subject.size))).within(everything)
    across, down = (max(1, round(side * scale)) for side in source.size)
    pixels, levels = (scaled(x[source.part], (across, down)) for x in (photo.pixels, saliency))
    alpha = None if photo.alpha is None else scaled(photo.alpha[source.part], (across, down))
    left = round(width / 2 - scale * ((subject.left + subject.right) / 2 - source.left))
    top = round(height / 2 - scale * ((subject.top + subject.bottom) / 2 - source.top))
    place = Box(left, top, left + across, top + down)
    return _on_canvas(cut_out(pixels, levels, alpha, photo.ground, edge), place, (width, height))


def _frame(subject: Box, shape: Shape | None, margin: float) -> Size:
    width, height = subject.grown(round(margin * max(subject.size))).size
    if shape is None:
        return width, height
    return max(width, round(height * shape.ratio)), max(height, round(width / shape.ratio))


def _on_canvas(cutout: LazyRows, place: Box, size: Size) -> LazyRows:
    def compute(rows: slice) -> np.ndarray:
        strip = np.zeros((rows.stop - rows.start, size[0], 4), np.uint8)
        shown = place.within(Box(0, rows.start, size[0], rows.stop))
        if min(shown.size) > 0:
            down, across = shown.moved(-place.left, -place.top).part
            strip[shown.moved(0, -rows.start).part] = cutout[down][:, across]
        return strip

    return LazyRows((size[1], size[0], 4), compute)
