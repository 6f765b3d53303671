"""The table in `results/`: one row for each input."""

import io
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core import files
from saliency_core.errors import SaliencyError, UsageError
from saliency_core.inputs.names import printable
from saliency_core.outputs.options import KINDS
from saliency_core.outputs.subject import Box

FORMAT_VERSION = 1
_VERSION_KEY = b"saliency_format_version"

Row = dict[str, Any]
"""Columns that a row lacks are null."""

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


def encode_rows(rows: Iterable[Row]) -> bytes:
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(list(rows), SCHEMA), file, compression="zstd")
    return file.getvalue()


def read_rows(url: files.Location) -> pa.Table:
    """One file of `results/`."""
    try:
        table = pq.ParquetFile(pa.BufferReader(files.read_bytes(url))).read(use_threads=False)
        version = int((table.schema.metadata or {})[_VERSION_KEY])
    except (OSError, ValueError, KeyError):
        raise SaliencyError(f"{files.display(url)} is damaged, or no table of results.") from None
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{files.display(url)} has format {version}, and this version of saliency-flows "
            f"reads format {FORMAT_VERSION}: upgrade it."
        )
    return table
