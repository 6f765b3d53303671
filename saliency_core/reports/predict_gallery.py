"""The few doubtful and typical results that the report shows."""

import hashlib
import io
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from saliency_core.errors import PictureError, StorageError
from saliency_core.inputs.archives import is_within_reach
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.photos import Photo, decode_photo
from saliency_core.inputs.strips import whole
from saliency_core.rendering import kept
from saliency_core.rendering.results import Locate, Located, Row, shown_kind
from saliency_core.rendering.sizing import fitted, shrunk
from saliency_core.rendering.subject import Box
from saliency_core.reports.doubt import Lowest, doubt
from saliency_core.reports.pages import data_uri

_EACH = 12
_SIDE = 640
_MOST_PIXELS = 64_000_000
_BOX_COLOUR = (230, 159, 0)
_CHECKS = np.array([255, 215], np.uint8)
_UNAVAILABLE = (StorageError, PictureError)
"""A missing thumbnail is no reason to fail a run whose work is done."""


class Gallery:
    def __init__(self) -> None:
        self._doubtful, self._typical = Lowest(_EACH), Lowest(2 * _EACH)
        self._count = 0

    def consider(self, rows: pa.RecordBatch) -> None:
        self._count += len(rows)
        uncorrected = rows.filter(pc.invert(rows["corrected"].fill_null(False)))
        self._doubtful.consider(uncorrected, -doubt(uncorrected))
        written = rows.filter(pc.equal(rows["status"], "ok"))
        self._typical.consider(written, np.array([_lot(x) for x in written["path"].to_pylist()]))

    def pictures(self, locate: Locate) -> dict[str, list[dict[str, Any]]]:
        """For `typical` and `doubtful`: each row with its `thumbnails`, as (label, URI) pairs."""
        doubtful = self._doubtful.rows[: (self._count + 1) // 2]
        shown = {row["path"] for row in doubtful}
        typical = [row for row in self._typical.rows if row["path"] not in shown][:_EACH]
        places = locate(doubtful + typical) if doubtful + typical else {}
        for row in doubtful + typical:
            place = places.get(row["path"])
            small = place and row["width"] * row["height"] < _MOST_PIXELS
            row["thumbnails"] = _thumbnails(row, place) if place and small else []
        return {"doubtful": doubtful, "typical": typical}


def _lot(path: str) -> int:
    """A random rank that a photo keeps from run to run."""
    return int.from_bytes(hashlib.blake2s(path.encode(), digest_size=6).digest())


def _thumbnails(row: Row, place: Located) -> list[tuple[str, str]]:
    """The photo, and the picture that was asked for. Without one, what the model saw."""
    photo = _preview(place.photo)
    shown = {"photo": photo and _with_box(shrunk(photo.pixels, _SIDE), row)}
    kind = shown_kind(dict.fromkeys(place.pictures, True))
    if picture := _preview(place.pictures.get(kind)):
        shown[kind] = _on_checks(picture)
    elif prediction := kept.from_bytes(place.kept):
        shown["map"] = _small_map(prediction, row)
    return [
        (label, _uri(pixels)) for label, pixels in shown.items() if isinstance(pixels, np.ndarray)
    ]


def _uri(pixels: np.ndarray) -> str:
    """JPEG, since WebP would take a second over these."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=75)
    return data_uri(file.getvalue(), "image/jpeg")


def _preview(url: str | None) -> Photo | None:
    with suppress(*_UNAVAILABLE):
        if url and is_within_reach(url):
            return decode_photo(read_picture(url), preview=_SIDE)
    return None


def _on_checks(picture: Photo) -> np.ndarray:
    pixels = shrunk(picture.pixels, _SIDE)
    if picture.alpha is None:
        return pixels
    clear = 1 - shrunk(picture.alpha, _SIDE)[..., None] / np.float32(255)
    ys, xs = (np.arange(side) // 16 for side in pixels.shape[:2])
    checks = _CHECKS[(ys[:, None] + xs) % 2][..., None]
    return cv2.convertScaleAbs(pixels + clear * (checks - np.array(picture.ground, np.float32)))


def _small_map(prediction: kept.KeptPrediction, row: Row) -> np.ndarray:
    width, height = fitted((row["width"], row["height"]), _SIDE)
    left, top, right, bottom = (x * width // row["width"] for x in prediction.padding)
    inside = np.empty((height - top - bottom, width - left - right, 0))
    levels = whole(replace(prediction.compact, guided=False).enlarged(inside))
    return np.pad(cv2.convertScaleAbs(levels, alpha=255), [(top, bottom), (left, right)])


def _with_box(thumbnail: np.ndarray, row: Row) -> np.ndarray:
    if row["bbox_left"] is None:
        return thumbnail
    scale = max(thumbnail.shape[:2]) / max(row["width"], row["height"])
    left, top, right, bottom = (round(row[f"bbox_{side}"] * scale) for side in Box._fields)
    line = max(2, max(thumbnail.shape[:2]) // 120)
    return cv2.rectangle(thumbnail.copy(), (left, top), (right - 1, bottom - 1), _BOX_COLOUR, line)
