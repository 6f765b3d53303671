"""The tar that answers an input tar: the same keys, with new pictures beside the old captions."""

import json
import tarfile
from contextlib import suppress
from typing import IO

from saliency_core.inputs.photos import Photo
from saliency_core.inputs.tars import Sample
from saliency_core.models.base import Prediction
from saliency_core.rendering.naming import field_name
from saliency_core.rendering.options import Kind, OutputOptions, Shape
from saliency_core.rendering.pictures import Rendered, Renderer
from saliency_core.rendering.results import MEASUREMENTS, Row, shown_kind, without_pictures

OUR_KEY = "saliency"


def render_sample(
    known: Row, sample: Sample, photo: Photo, prediction: Prediction, options: OutputOptions
) -> Rendered:
    """All of a sample's members or none, so that a training loop never lacks a field."""
    key, fields = sample.key, {}

    def name_of(kind: Kind, shape: Shape | None) -> str:
        field = field_name(options, kind, shape)
        fields[name := f"{key}.{field}.{options.suffix(kind)}"] = field
        return name

    row, pictures, sizes = made = Renderer(photo, prediction, options).render(known, name_of)
    if "photo" in options.save and row["status"] == "ok":
        row["photo"], pictures[sample.name] = sample.name, sample.data
    if not pictures:
        return made
    measured = without_pictures(row)
    ours = {column.name: measured.get(column.name) for column in MEASUREMENTS}
    ours["pictures"] = {fields[x]: {"width": w, "height": h} for x, (w, h) in sizes.items()}
    extras = dict(sample.extras)
    if extended := _with_our_key(extras.get(f"{key}.json", b"{}"), ours):
        extras[f"{key}.json"] = extended
    else:
        pictures[f"{key}.{OUR_KEY}.json"] = json.dumps({OUR_KEY: ours}).encode()
    # A dataset's own KEY.mask.png is a label, and must not be replaced by a prediction.
    extras = {f"{key}.input{x[len(key) :]}" if x in pictures else x: extras[x] for x in extras}
    return Rendered(row, pictures | extras, sizes)


def _with_our_key(document: bytes, ours: Row) -> bytes | None:
    """None if it is no JSON object. The rest stays as it was written, byte for byte."""
    with suppress(ValueError, RecursionError):
        if isinstance(theirs := json.loads(document.decode("utf-8-sig")), dict):
            if OUR_KEY in theirs:
                renamed = {f"input_{OUR_KEY}": theirs[OUR_KEY], OUR_KEY: ours}
                return json.dumps(theirs | renamed).encode()
            added = (", " if theirs else "") + json.dumps({OUR_KEY: ours})[1:]
            return document.rstrip()[:-1].rstrip() + added.encode()
    return None


class TarWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, row: Row, members: dict[str, bytes]) -> None:
        """The row is told where the picture lies that the report would show."""
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            self._file.write(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))
            if name == row.get(shown_kind(row)):
                row |= {"picture_start": self._file.tell(), "picture_size": len(data)}
            self._file.write(data + bytes(-len(data) % tarfile.BLOCKSIZE))

    def close(self) -> None:
        mark = 2 * tarfile.BLOCKSIZE
        self._file.write(bytes(mark + -(self._file.tell() + mark) % tarfile.RECORDSIZE))
