"""A small map that survives anything: Parquet parts, in which a key's newest row wins."""

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from saliency_core.io import files
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.lease import Lease, Permit
from saliency_core.io.markers import read_markers
from saliency_core.io.parts import Part, from_parquet, list_parts, to_parquet, write_part

_SCHEMA = pa.schema([("key", pa.string()), ("value", pa.string()), ("time", pa.int64())])
_PART_ROWS = 20_000
_LOOSE_PARTS = 32


class JournalWriter(NamedTuple):
    """All that a worker needs to commit."""

    folder: str
    permit: Permit

    def commit(self, entries: Mapping[str, Any]) -> None:
        """Record all of these or none. A value of None removes its key."""
        if entries:
            now = time.time_ns()
            rows = [
                {"key": key, "value": json.dumps(value), "time": now}
                for key, value in entries.items()
            ]
            self.permit.confirm()
            write_part(
                self.folder,
                self.permit.run,
                "entries",
                to_parquet(pa.Table.from_pylist(rows, _SCHEMA)),
            )


class Stored(NamedTuple):
    entries: dict[str, Any]
    newest_run: int
    markers: list[str]
    """Format 1's files, which are among the entries."""


def read_entries(folder: str) -> Stored:
    entries: dict[str, Any] = {}
    markers = list(read_markers(folder))
    for marker in markers:
        _update(entries, marker.entries or {})
    parts = list_parts(folder)
    read = zip(parts, overlapped(Part.read, parts, folder), strict=True)
    tables = [(part.number, from_parquet(data).to_pylist()) for part, data in read if data]
    for _, rows in sorted(tables, key=lambda table: (table[0], table[1][0]["time"])):
        _update(entries, {row["key"]: json.loads(row["value"]) for row in rows})
    newest = max((part.number for part in parts), default=0)
    return Stored(entries, newest, [marker.url for marker in markers])


def _update(entries: dict[str, Any], newer: Mapping[str, Any]) -> None:
    entries |= newer
    for key in [key for key, value in newer.items() if value is None]:
        del entries[key]


class Journal:
    """Format 1's markers in the same folder are migrated when it is opened."""

    def __init__(self, folder: str, lease: Lease) -> None:
        self._folder, self._lease = folder, lease
        self.entries, newest_run, markers = read_entries(folder)
        lease.follow(newest_run)
        if markers:
            self._rewrite(markers)

    @property
    def writer(self) -> JournalWriter:
        return JournalWriter(self._folder, self._lease.permit)

    def commit(self, entries: Mapping[str, Any]) -> None:
        self.writer.commit(entries)
        self.note(entries)

    def note(self, entries: Mapping[str, Any]) -> None:
        """Take in what a worker has committed."""
        _update(self.entries, entries)

    def compact(self) -> None:
        parts = list_parts(self._folder)
        if len(parts) > _LOOSE_PARTS + 2 * len(self.entries) // _PART_ROWS:
            self._rewrite([part.url for part in parts])

    def _rewrite(self, old: list[str]) -> None:
        for batch in batched(self.entries.items(), _PART_ROWS):
            self.writer.commit(dict(batch))
        files.remove_all(old)
