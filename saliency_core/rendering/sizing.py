"""Pictures at another size, and a cut-out trimmed to its subject."""

import math
from fractions import Fraction

import cv2
import numpy as np

from saliency_core.inputs.photos import Photo
from saliency_core.inputs.strips import LazyRows
from saliency_core.rendering.cutout import cut_out
from saliency_core.rendering.options import OutputOptions, Shape
from saliency_core.rendering.subject import Box

_CONTEXT = 0.05
"""Around the subject, for its stray hairs and the colours behind it: a share of its longer side."""
_AT_THE_FRAME = 0.002
"""A map may fade just before the photo ends: a share of the photo's longer side."""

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
    refine: bool,
) -> LazyRows:
    """RGBA with the subject at its centre, but against any side where the photo cuts it off.

    The photo is scaled first, so the edge is made last.
    """
    everything = Box(0, 0, *saliency.shape[::-1])
    subject = subject or everything
    cut = np.abs(np.subtract(subject, everything)) <= _AT_THE_FRAME * max(everything.size)
    subject = Box(*np.where(cut, everything, subject).tolist())
    frame = _frame(subject, shape, options.trim or 0, cut)
    size = shape.size if shape else options.size_of(Fraction(*frame))
    width, height = size or fitted(frame, options.max_size)
    scale = min(width / frame[0], height / frame[1])
    source = subject.grown(2 + round(_CONTEXT * max(subject.size))).within(everything)
    across, down = (max(1, round(side * scale)) for side in source.size)
    pixels, levels = (scaled(x[source.part], (across, down)) for x in (photo.pixels, saliency))
    alpha = None if photo.alpha is None else scaled(photo.alpha[source.part], (across, down))
    left = round(width / 2 - scale * ((subject.left + subject.right) / 2 - source.left))
    top = round(height / 2 - scale * ((subject.top + subject.bottom) / 2 - source.top))
    if cut[0] != cut[2]:
        left = 0 if cut[0] else width - across
    if cut[1] or cut[3]:  # what cannot touch both stands on the bottom
        top = height - down if cut[3] else 0
    place = Box(left, top, left + across, top + down)
    return _on_canvas(cut_out(pixels, levels, alpha, photo.ground, refine), place, (width, height))


def _frame(subject: Box, shape: Shape | None, margin: float, cut: np.ndarray) -> Size:
    margins = round(margin * max(subject.size)) * ~cut
    width, height = (subject.size + margins[:2] + margins[2:]).tolist()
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
