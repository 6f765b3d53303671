"""From a photo and its prediction to files and a row. Nothing here touches storage."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from saliency_core.inputs.photos import Photo
from saliency_core.inputs.strips import LazyRows, Rows, strips, whole
from saliency_core.inputs.transparency import WHITE, lay_over, lift_off
from saliency_core.models.base import Prediction
from saliency_core.rendering.corrections import Corrected
from saliency_core.rendering.cutout import Edge, cut_out, over_colour
from saliency_core.rendering.encoding import encode_picture
from saliency_core.rendering.naming import picture_path
from saliency_core.rendering.options import Kind, OutputOptions, Shape
from saliency_core.rendering.results import Row
from saliency_core.rendering.sizing import fitted, scaled, shrunk, trimmed
from saliency_core.rendering.subject import Box, best_crop, binarise, find_subject
from saliency_core.rendering.where import with_status

_NEARLY_WHITE = 240


class Rendered(NamedTuple):
    row: Row
    files: dict[str, bytes]
    sizes: dict[str, tuple[int, int]]
    """The width and height of each picture among the files."""


class Renderer:
    """The measurements and the pictures of one photo."""

    def __init__(self, photo: Photo, prediction: Prediction, options: OutputOptions) -> None:
        self.photo, self._options, self._confidence = photo, options, prediction.confidence
        self._edge: Edge = "matte" if prediction.compact and prediction.compact.matte else "soft"
        if isinstance(prediction, Corrected):
            self._edge = "given"
        rows = prediction.rows
        levels = LazyRows(rows.shape, lambda strip: cv2.convertScaleAbs(rows[strip], alpha=255))
        self._saliency = whole(levels)
        self._subject = find_subject(self._saliency)
        shapes = options.shapes_for(*self._saliency.shape[::-1])
        self._crops = {shape: best_crop(self._subject, shape.ratio) for shape in shapes}

    def shapes(self, kind: Kind) -> list[Shape | None]:
        """One for each picture of this kind."""
        return [*self._crops] if self._options.has_shape(kind) else [None]

    def row(self, known: Row) -> Row:
        """`known` has the columns that no picture tells: the path, the model and so on."""
        return with_status({"corrected": False} | known | self._measurements(), self._options)

    def _measurements(self) -> Row:
        """Places count from the file's corner; share and border are the real picture's."""
        subject, (left, top, right, bottom) = self._subject, self.photo.padding

        def sides(box: Box, prefix: str = "") -> Row:
            return {prefix + side: x for side, x in box.moved(left, top)._asdict().items()}

        shapes = [
            {"aspect": shape.name, **sides(box), "subject_share": subject.share_in(box)}
            for shape, box in self._crops.items()
        ]
        objects = zip(subject.objects, subject.areas, strict=True)
        row: Row = {
            "width": left + len(subject.columns) + right,
            "height": top + len(subject.rows) + bottom,
            "salient_share": subject.share,
            "objects": len(subject.objects),
            "object_boxes": [sides(box) | {"area": area} for box, area in objects],
            "touches_border": subject.touches_border,
            **{f"crop_{key}": value for key, value in shapes[0].items()},
            "shapes": shapes,
            "confidence": None if self._confidence is None else float(self._confidence),
        }
        if subject.box and (centroid := subject.centroid):
            row |= {"centroid_x": centroid[0] + left, "centroid_y": centroid[1] + top}
            row |= sides(subject.box, "bbox_")
        return row

    def picture(self, kind: Kind, shape: Shape | None) -> Rows:
        if kind == "crop" and shape:
            return self._crop(shape)
        if kind == "cutout":
            cutout, colour = self._cutout(shape), self._options.background
            return over_colour(cutout, colour, self.photo.icc_profile) if colour else cutout
        levels = self._like_file(self._saliency, 0)
        if kind == "map":
            return levels
        return LazyRows(levels.shape, lambda rows: binarise(levels[rows]))

    def encode(self, kind: Kind, pixels: Rows) -> bytes:
        """Raises PictureError if the chosen format cannot hold the picture."""
        tags = (self.photo.icc_profile, self.photo.dpi) if len(pixels.shape) == 3 else ()
        return encode_picture(pixels, self._options.suffix(kind), *tags)

    def render(self, known: Row, name_of: Callable[[Kind, Shape | None], str]) -> Rendered:
        made = Rendered(row := self.row(known), {}, {})
        for kind in self._options.save if row["status"] == "ok" else ():
            for number, shape in enumerate(self.shapes(kind)):
                name, pixels = name_of(kind, shape), self.picture(kind, shape)
                made.files[name] = self.encode(kind, pixels)
                made.sizes[name] = pixels.shape[1], pixels.shape[0]
                row.setdefault(kind, name)
                if shape:
                    row["shapes"][number][kind] = name
        return made

    def _like_file(self, pixels: np.ndarray, fill: int) -> np.ndarray:
        if any(self.photo.padding):
            left, top, right, bottom = self.photo.padding
            margins = [(top, bottom), (left, right), (0, 0)][: pixels.ndim]
            pixels = np.pad(pixels, margins, constant_values=fill)
        return shrunk(pixels, self._options.max_size)

    def _cutout(self, shape: Shape | None) -> LazyRows:
        photo, saliency, alpha = self.photo, self._saliency, self.photo.alpha
        if self._options.trim is not None:
            return trimmed(photo, saliency, self._subject.extent, shape, self._options, self._edge)
        if alpha is None and any(photo.padding):  # The soft edge must not reach into the padding.
            alpha = np.full_like(saliency, 255)
        if alpha is not None:
            alpha = self._like_file(alpha, 0)
        pixels = self._like_file(photo.pixels, 255)
        return cut_out(pixels, self._like_file(saliency, 0), alpha, photo.ground, self._edge)

    def _crop(self, shape: Shape) -> np.ndarray:
        """What was transparent is white, unless that leaves nothing to see."""
        photo, box = self.photo, self._crops[shape]
        size = shape.size or fitted(box.size, self._options.max_size)
        pixels = scaled(photo.pixels[box.part], size)
        if photo.alpha is None or photo.ground == WHITE:
            return pixels
        alpha, over_white = scaled(photo.alpha[box.part], size), pixels.copy()
        for rows in strips(alpha.shape):
            lift_off(over_white[rows], alpha[rows], photo.ground)
        lay_over(over_white, alpha, WHITE)
        return over_white if over_white.min() < _NEARLY_WHITE else pixels


def render_photo(
    known: Row, stem: str, photo: Photo, prediction: Prediction, options: OutputOptions
) -> Rendered:
    """A loose photo's row, and its files by their path in the output folder."""
    return Renderer(photo, prediction, options).render(known, partial(picture_path, stem, options))
