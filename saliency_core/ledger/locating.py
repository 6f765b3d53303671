"""From a few rows of the table to their photos, pictures and kept predictions."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import pyarrow.compute as pc

from saliency_core.inputs.members import member_url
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
from saliency_core.rendering.options import KINDS, Kind
from saliency_core.rendering.results import Located, Row, shown_kind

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
        db, out = self._ledger.db, self._ledger.out
        list_blocks(db, out)
        query = f"""SELECT r.*, file, start FROM records r LEFT JOIN blocks ON block = {BLOCK_OF}
            WHERE list_contains($names, input)"""
        names = list({row["shard"] or row["path"] for row in rows})
        records = {found["input"]: found for found in db.rows(query, names=names)}
        inputs = self._find([from_row(found) for found in records.values()])
        return {
            row["path"]: self._locate(row, found, inputs.get(found["input"], ""))
            for row in rows
            if (found := records.get(row["shard"] or row["path"]))
        }

    def _locate(self, row: Row, found: dict[str, Any], url: str) -> Located:
        out, record = self._ledger.out, from_row(found)
        kept = Span.of(record.kept, found["file"], found["start"]) if found["file"] else None
        if row["shard"]:
            return self._in_archive(row, record, url, kept)
        pictures = {kind: urls.join(out, row[kind]) for kind in KINDS if row[kind]}
        # Under a model that reads contour files, the hash is of two files.
        digest = "" if "+" in record.signature else record.digest
        return Located(record.stem, url, digest, pictures, read_spans(out, [kept])[0])

    def _in_archive(self, row: Row, record: Record, url: str, index: Span | None) -> Located:
        out, stem = self._ledger.out, f"{record.stem}/{row['key']}"
        if not (path := rows_path(record)):
            return Located(stem)
        table = self._stored.read(path)
        found, *_ = table.filter(pc.equal(table["path"], row["path"])).to_pylist() or [None]
        if found is None:
            return Located(stem)
        version = "".join(record.outputs.get(row["output_shard"], ()))
        photo, picture = (
            (found[f"{what}_at"] or "").replace("{version}", version)
            if found[f"{what}_start"] is None
            else member_url("", "bytes", found[f"{what}_start"], found[f"{what}_size"])
            for what in ("photo", "picture")
        )
        # Format 1 placed a sample's first picture.
        first: Kind = next((kind for kind in KINDS if row[kind]), "map")
        kind = first if found["group"] is None else shown_kind(row)
        pictures = {kind: urls.join(out, row["output_shard"]) + picture} if picture else {}
        key = sample_key(found["group"], row["path"][len(record.input) + 1 :])
        kept = read_spans(out, [sample_spans(out, index).get(key)])[0]
        return Located(stem, url and photo and url + photo, "", pictures, kept)
