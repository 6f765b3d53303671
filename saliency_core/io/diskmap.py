"""A dictionary that spills to a temporary file, so that a million entries cost little memory."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from saliency_core.errors import StorageError

_PAGE = 1000


class DiskMap:
    """Maps text to JSON values, and iterates in the order of the keys."""

    def __init__(self) -> None:
        # SQLite unlinks a nameless database at once, so not even a killed run leaves it behind.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._lock = threading.Lock()
        self._query("PRAGMA journal_mode = OFF")
        self._query("PRAGMA cache_size = -8000")
        self._query("CREATE TABLE map (key BLOB PRIMARY KEY, value TEXT)")

    def __del__(self) -> None:
        self._db.close()

    def __len__(self) -> int:
        return self._query("SELECT count(*) FROM map")[0][0]

    def __contains__(self, key: str) -> bool:
        return bool(self._query("SELECT 1 FROM map WHERE key = ?", _encode(key)))

    def get(self, key: str) -> Any:
        """The value, or None."""
        rows = self._query("SELECT value FROM map WHERE key = ?", _encode(key))
        return json.loads(rows[0][0]) if rows else None

    def set(self, key: str, value: Any) -> None:
        """Store a value. None removes the key."""
        if value is None:
            self._query("DELETE FROM map WHERE key = ?", _encode(key))
        else:
            self._query("REPLACE INTO map VALUES (?, ?)", _encode(key), json.dumps(value))

    def update(self, items: Iterable[tuple[str, Any]]) -> None:
        for key, value in items:
            self.set(key, value)

    def items(self) -> Iterator[tuple[str, Any]]:
        """Every key and value. The map may be changed meanwhile."""
        start = b""
        query = f"SELECT key, value FROM map WHERE key >= ? ORDER BY key LIMIT {_PAGE}"
        while rows := self._query(query, start):
            for key, value in rows:
                yield key.decode(errors="surrogatepass"), json.loads(value)
            start = rows[-1][0] + b"\0"

    def _query(self, query: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"Cannot keep the plan in the temporary folder (TMPDIR): {error}."
            ) from None


def _encode(key: str) -> bytes:
    # File names need not be valid UTF-8, which SQLite's text must be.
    return key.encode(errors="surrogatepass")
