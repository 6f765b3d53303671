"""From a photo and its prediction to files and a row. Nothing here touches storage."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from saliency_core.inputs.photos import Padding, Photo
from saliency_core.inputs.strips import LazyRows, Rows, strips, whole
from saliency_core.inputs.transparency import WHITE, lay_over, lift_off
from saliency_core.models.base import Prediction
from saliency_core.rendering.cutout import cut_out, over_colour
from saliency_core.rendering.encoding import encode_picture
from saliency_core.rendering.naming import picture_paths
from saliency_core.rendering.options import Kind, OutputOptions
from saliency_core.rendering.results import Row
from saliency_core.rendering.subject import Box, Subject, best_crop, binarise, find_subject

_NEARLY_WHITE = 240


class Rendered(NamedTuple):
    row: Row
    files: dict[str, bytes]


def render_photo(
    name: str,
    stem: str,
    photo: Photo,
    prediction: Prediction,
    model_id: str,
    options: OutputOptions,
) -> Rendered:
    """A loose photo's row, and its files by their path in the output folder.

    Raises PictureError if the chosen format cannot hold the picture.
    """
    return render_as(name, picture_paths(stem, options), photo, prediction, model_id, options)


def render_as(
    name: str,
    paths: Mapping[Kind, str],
    photo: Photo,
    prediction: Prediction,
    model_id: str,
    options: OutputOptions,
) -> Rendered:
    """Like `render_photo`, with the files' names given."""
    saliency = _levels(prediction.rows)
    subject = find_subject(saliency)
    crop = best_crop(subject, options.ratio)
    confidence = None if prediction.confidence is None else float(prediction.confidence)
    row: Row = {"path": name, "status": "ok", "confidence": confidence, "model": model_id}
    row |= _geometry(subject, crop, photo.padding)
    doubtful = confidence is not None and confidence < options.min_confidence
    if doubtful or subject.share < options.min_share:
        return Rendered(row | {"status": "filtered"}, {})
    files = {}
    for kind, path in paths.items():
        pixels = _picture(kind, photo, saliency, crop, options)
        tags = (photo.icc_profile, photo.dpi) if len(pixels.shape) == 3 else ()
        files[path] = encode_picture(pixels, options.suffix(kind), *tags)
        row[kind] = path
    return Rendered(row, files)


def shrunk(pixels: np.ndarray, max_size: int | None) -> np.ndarray:
    """At most `max_size` on the longer side, and never enlarged."""
    height, width = pixels.shape[:2]
    if max_size is None or max(height, width) <= max_size:
        return pixels
    size = [max(1, round(side * max_size / max(height, width))) for side in (width, height)]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _levels(saliency: Rows) -> np.ndarray:
    return whole(
        LazyRows(saliency.shape, lambda rows: cv2.convertScaleAbs(saliency[rows], alpha=255))
    )


def _geometry(subject: Subject, crop: Box, padding: Padding) -> Row:
    """Places count from the file's corner; share and border are the real picture's."""
    shift = (padding.left, padding.top) * 2
    row: Row = {
        "width": padding.left + len(subject.columns) + padding.right,
        "height": padding.top + len(subject.rows) + padding.bottom,
        "salient_share": subject.share,
        "objects": len(subject.objects),
        "touches_border": subject.touches_border,
    }
    if centroid := subject.centroid:
        row |= {"centroid_x": centroid[0] + padding.left, "centroid_y": centroid[1] + padding.top}
    for prefix, box in (("bbox", subject.box), ("crop", crop)):
        for side, place, offset in zip(Box._fields, box or (), shift, strict=False):
            row[f"{prefix}_{side}"] = place + offset
    return row


def _picture(
    kind: Kind, photo: Photo, saliency: np.ndarray, crop: Box, options: OutputOptions
) -> Rows:
    if kind == "crop":
        return _crop(photo, crop, options.max_size)

    def like_file(pixels: np.ndarray, fill: int) -> np.ndarray:
        if any(photo.padding):
            left, top, right, bottom = photo.padding
            margins = [(top, bottom), (left, right), (0, 0)][: pixels.ndim]
            pixels = np.pad(pixels, margins, constant_values=fill)
        return shrunk(pixels, options.max_size)

    if kind == "map":
        return like_file(saliency, 0)
    if kind == "mask":
        levels = like_file(saliency, 0)
        return LazyRows(levels.shape, lambda rows: binarise(levels[rows]))
    own_alpha = photo.alpha
    if own_alpha is None and any(photo.padding):  # The soft edge must not reach into the padding.
        own_alpha = np.full_like(saliency, 255)
    if own_alpha is not None:
        own_alpha = like_file(own_alpha, 0)
    cutout = cut_out(like_file(photo.pixels, 255), like_file(saliency, 0), own_alpha, photo.ground)
    return (
        over_colour(cutout, options.background, photo.icc_profile) if options.background else cutout
    )


def _crop(photo: Photo, box: Box, max_size: int | None) -> np.ndarray:
    """What was transparent is white, unless that leaves nothing to see."""
    part = np.s_[box.top : box.bottom, box.left : box.right]
    pixels = shrunk(photo.pixels[part], max_size)
    if photo.alpha is None or photo.ground == WHITE:
        return pixels
    alpha, over_white = shrunk(photo.alpha[part], max_size), pixels.copy()
    for rows in strips(alpha.shape):
        lift_off(over_white[rows], alpha[rows], photo.ground)
    lay_over(over_white, alpha, WHITE)
    return over_white if over_white.min() < _NEARLY_WHITE else pixels
