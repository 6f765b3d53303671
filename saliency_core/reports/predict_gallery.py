"""The few typical and doubtful results that the report shows."""

import hashlib
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import PictureError, StorageError
from saliency_core.inputs.photos import decode_photo
from saliency_core.rendering.options import KINDS
from saliency_core.rendering.pictures import shrunk
from saliency_core.rendering.results import Locate, Row, Span
from saliency_core.rendering.subject import Box
from saliency_core.reports.pages import picture_uri

_EACH = 12
_SIDE = 240
_MOST_PIXELS = 64_000_000
_LOW_CONFIDENCE = 0.6
_USUAL_SHARES = (0.01, 0.6)
_MANY_OBJECTS = 5
_BOX_COLOUR = (230, 159, 0)
_UNAVAILABLE = (StorageError, PictureError)
"""A missing thumbnail is no reason to fail a run whose work is done."""


class Gallery:
    def __init__(self) -> None:
        self._chosen: dict[str, list[tuple[float, Row]]] = {"typical": [], "doubtful": []}

    def consider(self, rows: pa.RecordBatch) -> None:
        small = pc.less(pc.multiply(rows["width"], rows["height"]), _MOST_PIXELS)
        rows = rows.filter(small)
        doubt = _doubt(rows)
        lots = np.array([_lot(path) for path in rows["path"].to_pylist()])
        written = pc.equal(rows["status"], "ok").to_numpy(zero_copy_only=False)
        self._keep("doubtful", rows, np.flatnonzero(doubt > 0), -doubt)
        self._keep("typical", rows, np.flatnonzero((doubt <= 0) & written), lots)

    def pictures(self, locate: Locate) -> dict[str, list[dict[str, Any]]]:
        """For `typical` and `doubtful`: each row with its `thumbnails`, as (label, URI) pairs."""
        rows = [row for chosen in self._chosen.values() for _, row in chosen]
        spans = locate(rows) if rows else {}
        for row in rows:
            kind = _shown_kind(row)
            photo, result = map(_thumbnail, spans[row["path"]])
            shown = {"photo": photo if photo is None else _with_box(photo, row), kind: result}
            row["thumbnails"] = [
                (label, picture_uri(pixels))
                for label, pixels in shown.items()
                if pixels is not None
            ]
        return {name: [row for _, row in chosen] for name, chosen in self._chosen.items()}

    def _keep(self, name: str, rows: pa.RecordBatch, among: np.ndarray, ranks: np.ndarray) -> None:
        best = among[np.argsort(ranks[among], kind="stable")[:_EACH]]
        found = zip(ranks[best].tolist(), rows.take(best).to_pylist(), strict=True)
        self._chosen[name] = sorted([*self._chosen[name], *found], key=lambda item: item[0])[:_EACH]


def _doubt(rows: pa.RecordBatch) -> np.ndarray:
    """Above 0 for a doubtful result. Without a confidence, an odd subject is the only sign."""
    confidence, share, objects = (
        rows[column].to_numpy(zero_copy_only=False)
        for column in ("confidence", "salient_share", "objects")
    )
    low, high = _USUAL_SHARES
    scattered = (objects - _MANY_OBJECTS + 1) / (objects + 1)
    odd = np.maximum.reduce([1 - share / low, (share - high) / (1 - high), scattered])
    return np.where(np.isnan(confidence), odd, 1 - confidence / _LOW_CONFIDENCE)


def _lot(path: str) -> int:
    """A random rank that a photo keeps from run to run."""
    return int.from_bytes(hashlib.blake2s(path.encode(), digest_size=6).digest())


def _shown_kind(row: Row) -> str:
    return next((kind for kind in KINDS if row[kind]), "map")


def _thumbnail(span: Span | None) -> np.ndarray | None:
    with suppress(*_UNAVAILABLE):
        if span:
            return shrunk(decode_photo(span.read(), preview=_SIDE).pixels, _SIDE)
    return None


def _with_box(thumbnail: np.ndarray, row: Row) -> np.ndarray:
    if row["bbox_left"] is None:
        return thumbnail
    scale = max(thumbnail.shape[:2]) / max(row["width"], row["height"])
    left, top, right, bottom = (round(row[f"bbox_{side}"] * scale) for side in Box._fields)
    return cv2.rectangle(thumbnail.copy(), (left, top), (right - 1, bottom - 1), _BOX_COLOUR, 2)
