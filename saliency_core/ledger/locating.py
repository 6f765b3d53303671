"""From rows of the table to their photos, pictures and kept predictions."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from saliency_core.inputs.members import member_url
from saliency_core.inputs.names import is_archive
from saliency_core.io import urls
from saliency_core.ledger.archive_rows import StoredRows, rows_path
from saliency_core.ledger.database import Database
from saliency_core.ledger.kept import (
    BLOCK_OF,
    Span,
    list_blocks,
    read_spans,
    sample_key,
    sample_spans,
)
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.origins import History
from saliency_core.ledger.records import Record, entry_of, from_row
from saliency_core.rendering.options import DRAWN, Kind
from saliency_core.rendering.results import Located, Row, input_of, shown_kind

_WITH_BLOCKS = f"LEFT JOIN blocks ON block = {BLOCK_OF}"
_BATCH = pa.field("batch", pa.int64())
_Places = dict[str, tuple[Located, Span | None]]
Urls = Callable[[list[Record]], dict[str, str]]
"""Where some inputs lie, by name."""


def listed_urls(db: Database, root: str) -> Urls:
    """During a run, when the listing has them."""

    def find(records: list[Record]) -> dict[str, str]:
        names = [record.input for record in records]
        rows = db.rows("FROM listed WHERE name IN (SELECT unnest($names))", names=names)
        return {row["name"]: entry_of(row, root).url for row in rows}

    return find


def last_urls(out: str, root: str | None) -> Urls:
    """Where they were last seen, unless `root` says where the corpus is now."""
    history = History.read(out)

    def url_of(record: Record) -> str:
        folder = root or history.roots.get(history.moves.get(record.origin, record.origin))
        usual = urls.join(folder, record.input) if folder else ""
        return unquote(record.last_url, errors="surrogateescape") or usual

    return lambda records: {record.input: url_of(record) for record in records}


class Locator:
    def __init__(self, ledger: Ledger, stored: StoredRows, find: Urls) -> None:
        self._ledger, self._stored, self._find = ledger, stored, find

    def __call__(self, rows: list[Row]) -> dict[str, Located]:
        db = self._ledger.db
        list_blocks(db, self._ledger.out)
        query = f"""SELECT r.*, file, start FROM records r {_WITH_BLOCKS}
            WHERE input IN (SELECT unnest($names))"""
        return self._places(rows, db.rows(query, names=list(set(map(input_of, rows)))))

    def in_batches(
        self, batches: Iterable[pa.RecordBatch], schema: pa.Schema
    ) -> Iterator[tuple[list[Row], dict[str, Located]]]:
        """Locate any number of rows, a batch at a time, in one pass over the ledger."""
        db = self._ledger.db
        list_blocks(db, self._ledger.out)
        numbered = (x.append_column("batch", pa.repeat(n, len(x))) for n, x in enumerate(batches))
        db.view("wanted", [path := db.spool(numbered, schema.append(_BATCH))], with_id=False)
        # One step at a time takes the least memory. A record's result is most of its size.
        for name, query in {
            "inputs": "SELECT DISTINCT batch, coalesce(nullif(shard, ''), path) input FROM wanted",
            "slim": "SELECT * REPLACE (NULL::BOOL AS result) FROM records",
            "found": f"""SELECT batch, slim.*, file, start
                FROM slim JOIN inputs USING (input) {_WITH_BLOCKS}""",
        }.items():
            db.view(name, [db.export(query)], with_id=False)
        records = db.rows("FROM found ORDER BY batch")
        with pq.ParquetFile(path) as spooled:
            for number, found in groupby(records, itemgetter("batch")):
                rows = spooled.read_row_group(number).to_pylist()
                yield rows, self._places(rows, found)

    def _places(self, rows: list[Row], ledger_rows: Iterable[Row]) -> dict[str, Located]:
        out, stored = self._ledger.out, {found["input"]: found for found in ledger_rows}
        records = {name: from_row(found) for name, found in stored.items()}
        inputs = self._find([*records.values()])
        places: _Places = {}
        for name, same in groupby(sorted(rows, key=input_of), input_of):
            if found := stored.get(name):
                record, url = records[name], inputs.get(name, "")
                kept = (
                    Span.of(record.kept, found["file"], found["start"]) if found["file"] else None
                )
                locate = self._in_archive if is_archive(name) else self._loose
                places |= locate(list(same), record, url, kept)
        predictions = read_spans(out, [span for _, span in places.values()])
        return {
            path: place._replace(kept=data)
            for (path, (place, _)), data in zip(places.items(), predictions, strict=True)
        }

    def _loose(self, rows: list[Row], record: Record, url: str, kept: Span | None) -> _Places:
        out, (row,) = self._ledger.out, rows
        pictures = {kind: urls.join(out, row[kind]) for kind in DRAWN if row.get(kind)}
        # Under a model that reads contour files, the hash is of two files.
        digest = "" if "+" in record.signature else record.digest
        return {row["path"]: (Located(record.stem, url, digest, pictures), kept)}

    def _in_archive(self, rows: list[Row], record: Record, url: str, index: Span | None) -> _Places:
        out, paths = self._ledger.out, pa.array([row["path"] for row in rows])
        places: _Places = {x["path"]: (Located(f"{record.stem}/{x['key']}"), None) for x in rows}
        if not (path := rows_path(record)):
            return places
        table, spans = self._stored.read(path), sample_spans(out, index)
        for row in table.filter(pc.is_in(table["path"], paths)).to_pylist():
            version = "".join(record.outputs.get(row["output_shard"], ()))
            photo, picture = (
                (row[f"{what}_at"] or "").replace("{version}", version)
                if row[f"{what}_start"] is None
                else member_url("", "bytes", row[f"{what}_start"], row[f"{what}_size"])
                for what in ("photo", "picture")
            )
            # Format 1 placed a sample's first picture.
            first: Kind = next((kind for kind in DRAWN if row.get(kind)), "map")
            kind = first if row["group"] is None else shown_kind(row)
            pictures = {kind: urls.join(out, row["output_shard"]) + picture} if picture else {}
            key = sample_key(row["group"], row["path"][len(record.input) + 1 :])
            place = Located(
                f"{record.stem}/{row['key']}", url and photo and url + photo, "", pictures
            )
            places[row["path"]] = place, spans.get(key)
        return places
