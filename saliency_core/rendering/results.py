"""The table in `results/`: one row for each input."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.inputs.names import OUTPUT_FOLDERS, printable
from saliency_core.io import files, listing, urls
from saliency_core.io.lease import state_url
from saliency_core.rendering.options import KINDS, Kind, column_of
from saliency_core.rendering.subject import Box

FORMAT_VERSION = 1
_VERSION_KEY = b"saliency_format_version"
COPIED_KEY = b"saliency_source"

Row = dict[str, Any]
"""Columns that a row lacks are null."""


class Located(NamedTuple):
    """What belongs to a row, as far as it can be reached. URLs are for `read_picture`."""

    stem: str
    """What its mask is called, in `masks/` or among corrections."""
    photo: str = ""
    digest: str = ""
    """Of a loose photo, when it was predicted."""
    pictures: Mapping[Kind, str] = {}
    kept: bytes = b""


Locate = Callable[[list[Row]], Mapping[str, Located]]
"""By each row's path."""

_SIDES = [(side, pa.int32()) for side in Box._fields]
_SHAPED = ("cutout", "crop", "crop_mask")
_OBJECT = pa.struct([*_SIDES, ("area", pa.int64())])
_SHAPE = pa.struct(
    [
        ("aspect", pa.string()),
        *_SIDES,
        ("subject_share", pa.float64()),
        *((kind, pa.string()) for kind in _SHAPED),
    ]
)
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
        *((kind, pa.string()) for kind in ("map", "mask", "cutout", "crop")),
        # Rows that were stored before these were added have nulls in them.
        ("object_boxes", pa.list_(_OBJECT)),
        ("crop_aspect", pa.string()),
        ("crop_subject_share", pa.float64()),
        ("shapes", pa.list_(_SHAPE)),
        ("corrected", pa.bool_()),
        *((kind, pa.string()) for kind in ("crop_mask", "photo")),
        # The copied fields, as JSON. In `results/` each has a column of its own.
        ("source", pa.string()),
    ],
    metadata={_VERSION_KEY: str(FORMAT_VERSION).encode()},
)
FILE_COLUMNS = ("output_shard", *map(column_of, KINDS))
"""They name what was written."""
_PLACE_COLUMNS = ("path", "status", "error", "shard", "key", "source", *FILE_COLUMNS)
MEASUREMENTS = [field for field in SCHEMA if field.name not in _PLACE_COLUMNS]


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


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Stored rows with today's columns, of which those that they lack are null."""
    columns = [
        rows[x.name].cast(x.type) if x.name in rows.column_names else pa.nulls(len(rows), x.type)
        for x in schema
    ]
    return pa.table(columns, schema=schema)


def copied_name(column: pa.Field) -> str | None:
    """The source's name for a column of `results/`, if it is a copied field."""
    name = (column.metadata or {}).get(COPIED_KEY)
    return None if name is None else name.decode()


def input_of(row: Row) -> str:
    """Return the name of the file that a row came from: its archive, or else its photo."""
    return row["shard"] or row["path"]


def shown_kind(row: Row) -> Kind:
    """Of the pictures that were written, the one that is most likely the aim."""
    by_aim: tuple[Kind, ...] = ("cutout", "crop", "mask")
    return next((kind for kind in by_aim if row.get(kind)), "map")


def without_pictures(row: Row) -> Row:
    shapes = row.get("shapes") and [x | dict.fromkeys(_SHAPED) for x in row["shapes"]]
    return {key: x for key, x in row.items() if key not in FILE_COLUMNS} | {"shapes": shapes}


def require_results(out: str) -> None:
    if not (files.exists(state_url(out)) and files.exists(urls.join(out, "results"))):
        raise UsageError(f"{urls.display(out)} holds no results of `predict`.")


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
            for rows in table.iter_batches(16_384, use_threads=False):
                copied = [x for x in rows.schema if copied_name(x) is not None]
                yield from conformed(pa.table(rows), pa.schema([*SCHEMA, *copied])).to_batches()
        except (OSError, ValueError):
            raise SaliencyError(f"{urls.display(url)} is damaged.") from None
