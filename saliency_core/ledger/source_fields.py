"""The source's fields that a run needs: that they exist, and those of each loose photo."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa

from saliency_core.errors import UsageError
from saliency_core.inputs.datasets import composed
from saliency_core.inputs.fields import Fields, first_fields, require_fields
from saliency_core.inputs.metadata import Metadata
from saliency_core.inputs.names import split_suffix
from saliency_core.inputs.pairs import by_stem
from saliency_core.ledger.database import Database
from saliency_core.ledger.records import entry_of

_FIELDS = pa.schema([("name", pa.string()), ("now_fields", pa.string())])
_ARCHIVES_SEEN = 16


def list_fields(db: Database, root: str, wanted: Sequence[str], table: str | None) -> bool:
    """Make the view `fields`: JSON for each loose photo. Returns whether there can be any.

    Raises UsageError for a field that neither the table nor the first samples have.
    """
    if table and not wanted:
        raise UsageError("--metadata needs --copy-fields, or a --where with source.NAME.")
    metadata = None
    if table:
        photos = (entry_of(row, root) for row in db.rows("FROM listed WHERE NOT is_tar"))
        if not len(named := by_stem(photos)):
            raise UsageError("--metadata is for loose photos. Samples have fields of their own.")
        metadata = Metadata(table, wanted, named)
    if wanted:
        require_fields(wanted, chain(metadata.head if metadata else (), _of_archives(db, root)))
    db.view("fields", [db.spool_rows(_of_photos(db, metadata), _FIELDS)], with_id=False)
    return metadata is not None


def _of_archives(db: Database, root: str) -> Iterator[Fields]:
    some = f"FROM listed WHERE is_tar ORDER BY md5_number(name) LIMIT {_ARCHIVES_SEEN}"
    for row in db.rows(some):
        yield from first_fields(entry_of(row, root))


def _of_photos(db: Database, metadata: Metadata | None) -> Iterator[tuple[str, str]]:
    for row in db.rows("SELECT name FROM listed WHERE NOT is_tar") if metadata else ():
        assert metadata
        stem = composed(split_suffix(row["name"])[0])
        yield row["name"], json.dumps(metadata.typed(stem))
