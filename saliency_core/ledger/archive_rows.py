"""The rows of a tar or a Parquet file. They are among its outputs, named by their hash."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from saliency_core.errors import MissingFile, SaliencyError
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.io.parts import from_parquet, to_parquet
from saliency_core.ledger.database import Database
from saliency_core.ledger.records import ROWS_FOLDER, Outputs, Record
from saliency_core.rendering import results

PICTURE_PLACES = ("picture_start", "picture_size", "picture_at")
SCHEMA = pa.schema(
    [
        *results.SCHEMA,
        ("group", pa.int64()),
        # Where a sample's photo lies in the input, and one of its pictures in the output: as a
        # span of bytes, or as the end of a URL for `read_picture`.
        *((f"{x}_{end}", pa.int64()) for x in ("photo", "picture") for end in ("start", "size")),
        *((f"{x}_at", pa.string()) for x in ("photo", "picture")),
    ]
)


def rows_path(record: Record) -> str | None:
    return next((path for path in record.outputs if path.startswith(f"{ROWS_FOLDER}/")), None)


def write_rows(out: str, rows: pa.Table) -> Outputs:
    digest = digest_of(data := to_parquet(rows))
    files.write_bytes(urls.join(out, path := f"{ROWS_FOLDER}/{digest}.parquet"), data)
    return {path: [digest]}


def read_rows(out: str, path: str) -> pa.Table | None:
    """None if they are missing or damaged."""
    with suppress(MissingFile):
        if digest_of(data := files.read_bytes(urls.join(out, path))) in path:
            return results.conformed(from_parquet(data), SCHEMA)
    return None


class StoredRows:
    """The driver's copies, so that it downloads each file once."""

    def __init__(self, out: str, db: Database) -> None:
        self._out, self._db = out, db
        self._copies: dict[str, Path] = {}

    def read(self, path: str) -> pa.Table:
        if path in self._copies:
            return from_parquet(self._copies[path].read_bytes())
        if (rows := read_rows(self._out, path)) is None:
            files.remove(url := urls.join(self._out, path))
            raise SaliencyError(f"{urls.display(url)} was damaged. Run again to compute it afresh.")
        self._copies[path] = self._db.spool([rows], SCHEMA)
        return rows
