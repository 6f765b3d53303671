"""The few typical and doubtful results that the report shows."""

import hashlib
import tarfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import PictureError, StorageError
from saliency_core.inputs.photos import decode_photo
from saliency_core.inputs.tars import read_samples
from saliency_core.io import files, urls
from saliency_core.rendering.options import KINDS
from saliency_core.rendering.pictures import shrunk
from saliency_core.rendering.results import Row
from saliency_core.rendering.subject import Box
from saliency_core.reports.pages import picture_uri

Locate = Callable[[set[str]], Mapping[str, str]]
"""From the names of inputs to their URLs. It may leave some out."""

_EACH = 12
_SIDE = 240
_MOST_PIXELS = 64_000_000
_LOW_CONFIDENCE = 0.6
_USUAL_SHARES = (0.01, 0.6)
_MANY_OBJECTS = 5
_BOX_COLOUR = (230, 159, 0)
_UNAVAILABLE = (StorageError, PictureError, tarfile.TarError)
"""A missing thumbnail is no reason to fail a run whose work is done."""


class Gallery:
    def __init__(self) -> None:
        self._chosen: dict[str, list[tuple[float, Row]]] = {"typical": [], "doubtful": []}
        self._shard: str | None = None

    def consider(self, rows: pa.RecordBatch) -> None:
        # Finding a member means reading through its tar, so one tar stands for all.
        self._shard = self._shard or next(iter(rows["shard"].drop_null()[:1].to_pylist()), None)
        reachable = pc.fill_null(pc.equal(rows["shard"], self._shard or ""), True)
        small = pc.less(pc.multiply(rows["width"], rows["height"]), _MOST_PIXELS)
        rows = rows.filter(pc.and_(reachable, small))
        doubt = _doubt(rows)
        lots = np.array([_lot(path) for path in rows["path"].to_pylist()])
        written = pc.equal(rows["status"], "ok").to_numpy(zero_copy_only=False)
        self._keep("doubtful", rows, np.flatnonzero(doubt > 0), -doubt)
        self._keep("typical", rows, np.flatnonzero((doubt <= 0) & written), lots)

    def pictures(self, out: urls.Location, locate: Locate) -> dict[str, list[dict[str, Any]]]:
        """For `typical` and `doubtful`: each row with its `thumbnails`, as (label, URI) pairs."""
        rows = [row for chosen in self._chosen.values() for _, row in chosen]
        found = locate({row["shard"] or row["path"] for row in rows}) if rows else {}
        in_tar = [row for row in rows if row["shard"]]
        members = _tar_thumbnails(in_tar, found.get(self._shard or ""), out) if in_tar else {}
        for row in rows:
            kind = _shown_kind(row)
            if row["shard"]:
                photo, result = members.get(row["path"]), members.get(row[kind])
            else:
                photo = _file_thumbnail(found.get(row["path"]))
                result = _file_thumbnail(row[kind] and urls.join(out, row[kind]))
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


def _thumbnail(data: bytes) -> np.ndarray:
    return shrunk(decode_photo(data, preview=_SIDE).pixels, _SIDE)


def _file_thumbnail(url: str | None) -> np.ndarray | None:
    with suppress(*_UNAVAILABLE):
        if url:
            return _thumbnail(files.read_bytes(url))
    return None


def _tar_thumbnails(rows: list[Row], url: str | None, out: urls.Location) -> dict[str, np.ndarray]:
    """Photos by their row's path, and results by their member's name."""
    found = {}
    photos = {row["path"].removeprefix(row["shard"] + "/"): row["path"] for row in rows}
    results = {row[_shown_kind(row)] for row in rows}
    if url:
        with suppress(*_UNAVAILABLE), files.open_read(url) as file:
            for sample in read_samples(file):
                if sample.name in photos:
                    found[photos[sample.name]] = _thumbnail(sample.data)
    for written in {row["output_shard"] for row in rows} - {None}:
        with (
            suppress(*_UNAVAILABLE),
            files.open_read(urls.join(out, written)) as file,
            tarfile.open(fileobj=file) as tar,
        ):
            for member in tar:
                if member.name in results and (content := tar.extractfile(member)):
                    found[member.name] = _thumbnail(content.read())
    return found


def _with_box(thumbnail: np.ndarray, row: Row) -> np.ndarray:
    if row["bbox_left"] is None:
        return thumbnail
    scale = max(thumbnail.shape[:2]) / max(row["width"], row["height"])
    left, top, right, bottom = (round(row[f"bbox_{side}"] * scale) for side in Box._fields)
    return cv2.rectangle(thumbnail.copy(), (left, top), (right - 1, bottom - 1), _BOX_COLOUR, 2)
