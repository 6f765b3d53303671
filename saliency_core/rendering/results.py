"""The table in `results/`: one row for each input."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.inputs.names import OUTPUT_FOLDERS, printable
from saliency_core.io import files, listing, urls
from saliency_core.io.lease import state_url
from saliency_core.rendering.options import KINDS
from saliency_core.rendering.subject import Box

FORMAT_VERSION = 1
_VERSION_KEY = b"saliency_format_version"

Row = dict[str, Any]
"""Columns that a row lacks are null."""


class Span(NamedTuple):
    """A file, or a member's place in a tar."""

    url: str
    start: int | None = None
    size: int = 0

    def read(self) -> bytes:
        if self.start is None:
            return files.read_bytes(self.url)
        return files.read_range(self.url, self.start, self.size)


Spans = tuple[Span | None, Span | None]
"""Where a row's photo lies, and its first picture, as far as they can be reached directly."""
Locate = Callable[[list[Row]], Mapping[str, Spans]]

SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        ("status", pa.string()),
        ("error", pa.string()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("salient_share", pa.float64()),
        ("centroid_x", pa.float64()),
        ("centroid_y", pa.float64()),
        *((f"bbox_{side}", pa.int32()) for side in Box._fields),
        ("objects", pa.int32()),
        ("touches_border", pa.bool_()),
        *((f"crop_{side}", pa.int32()) for side in Box._fields),
        ("confidence", pa.float64()),
        ("model", pa.string()),
        ("shard", pa.string()),
        ("key", pa.string()),
        ("output_shard", pa.string()),
        *((kind, pa.string()) for kind in KINDS),
    ],
    metadata={_VERSION_KEY: str(FORMAT_VERSION).encode()},
)


def failed_row(
    name: str,
    error: str | Exception,
    model_id: str,
    shard: str | None = None,
    key: str | None = None,
) -> Row:
    row = {"path": name, "status": "failed", "error": printable(str(error)), "model": model_id}
    return row if shard is None else row | {"shard": shard, "key": key}


def to_table(rows: Iterable[Row]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), SCHEMA)


def read_results(out: urls.Location) -> Iterator[pa.RecordBatch]:
    """The rows of an output folder, some thousands at a time."""
    for found in listing.list_dir(urls.join(out, "results")):
        if found.name.endswith(".parquet") and not found.name.startswith("."):
            yield from _read_file(found.url)


def models_of(maps: str) -> str:
    """The ids of the models that made these maps, or "" if `predict` did not write them."""
    out = urls.parent(maps)
    if maps != urls.join(out, OUTPUT_FOLDERS["map"]):
        return ""
    if not files.exists(state_url(out)):
        return ""
    models: set[str] = set()
    for rows in read_results(out):
        models.update(rows["model"].filter(rows["map"].is_valid()).unique().to_pylist())
    return " + ".join(sorted(models))


def _read_file(url: str) -> Iterator[pa.RecordBatch]:
    with files.open_read(url) as file:
        try:
            table = pq.ParquetFile(file)
            version = (table.schema_arrow.metadata or {}).get(_VERSION_KEY)
            if version is None:  # a table that the user keeps there
                return
            if int(version) > FORMAT_VERSION:
                raise UsageError(
                    f"{urls.display(url)} has format {int(version)}, and this version of "
                    f"saliency-flows reads format {FORMAT_VERSION}: upgrade it."
                )
            yield from table.iter_batches(16_384, use_threads=False)
        except (OSError, ValueError):
            raise SaliencyError(f"{urls.display(url)} is damaged.") from None
