"""Records that wait on disk and come back in order, so that their number costs no memory."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

from saliency_core.errors import StorageError


class Spool:
    """Plain values, such as tuples of text and numbers, by key. Its file vanishes with it."""

    def __init__(self, records: Iterable[tuple[str, Any]] = ()) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            """PRAGMA journal_mode = OFF;
            CREATE TABLE records (key TEXT, value BLOB); CREATE INDEX keys ON records (key)"""
        )
        self.extend(records)

    def __len__(self) -> int:
        return self._db.total_changes

    def __iter__(self) -> Iterator[tuple[str, list[Any]]]:
        """Each key in rising order, with its values from the first on."""
        with _failing():
            rows = self._db.execute("SELECT * FROM records ORDER BY key, rowid")
            for key, same in groupby(rows, itemgetter(0)):
                yield key, [marshal.loads(value) for _, value in same]

    def __getitem__(self, key: str) -> list[Any]:
        return list(self.values(key))

    def values(self, key: str) -> Iterator[Any]:
        with _failing():
            query = "SELECT value FROM records WHERE key = ? ORDER BY rowid"
            yield from (marshal.loads(value) for (value,) in self._db.execute(query, (key,)))

    def counts(self) -> Iterator[tuple[str, int]]:
        """How many values each key has."""
        with _failing():
            yield from self._db.execute("SELECT key, count(*) FROM records GROUP BY key")

    def add(self, key: str, value: Any) -> None:
        self.extend([(key, value)])

    def extend(self, records: Iterable[tuple[str, Any]]) -> None:
        rows = ((key, marshal.dumps(value)) for key, value in records)
        with _failing():
            self._db.executemany("INSERT INTO records VALUES (?, ?)", rows)


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StorageError(f"Cannot use the temporary folder (TMPDIR): {error}.") from None
