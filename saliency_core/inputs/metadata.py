"""A user's table that says something of each photo, such as which camera took it."""

import csv
import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from saliency_core.errors import MissingFile, UsageError
from saliency_core.inputs.datasets import Pictures
from saliency_core.inputs.lists import text_lines
from saliency_core.inputs.names import PICTURES, split_suffix
from saliency_core.inputs.samples import as_text
from saliency_core.inputs.spool import Spool
from saliency_core.io import files, listing, urls

_TRIED_ROWS = 200
_KEYS = ("name", "key", "path", "file_name", "filename", "file", "image", "photo", "image_id", "id")


class Metadata:
    """One column of a CSV, JSON Lines or Parquet table, by the names of some masks."""

    def __init__(self, table: urls.Location, column: str, masks: Pictures) -> None:
        self._table, self._masks = urls.display(table), masks
        rows = _rows(urls.absolute(table))
        head = list(islice(rows, _TRIED_ROWS))
        columns = list(dict.fromkeys(name for row in head for name in row if name))
        if column not in columns:
            raise UsageError(
                f"{self._table} has no column {column}. It has: {', '.join(columns) or 'nothing'}."
            )

        def fit(name: str) -> tuple[int, bool]:
            named = {self._name_in(row.get(name)) for row in head} - {None}
            return len(named), name.lower() in _KEYS

        key = max(columns, key=fit)
        named = ((self._name_in(row.get(key)), row.get(column)) for row in chain(head, rows))
        self._values = Spool((name, as_text(value)) for name, value in named if name)
        if not len(self._values):
            raise UsageError(
                f"No row of {self._table} names a photo. It needs a column of names such as "
                f"{next(iter(masks))[0]}."
            )

    def __getitem__(self, name: str) -> str | None:
        values = sorted(set(filter(None, self._values[name])))
        if values[1:]:
            raise UsageError(f"{self._table} gives {name} both {values[0]} and {values[1]}.")
        return values[0] if values else None

    def _name_in(self, cell: object) -> str | None:
        """Tables add suffixes and leading folders to a name."""
        text = (as_text(cell) or "").replace("\\", "/")
        stem, suffix = split_suffix(text)
        parts = (stem if suffix in PICTURES else text).split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next(filter(None, map(self._masks.spelling, endings)), None)


def _rows(url: str) -> Iterator[dict[str, Any]]:
    try:
        if not files.is_dir(url):
            yield from _rows_of_file(url)
            return
        for found in listing.list_dir(url):
            if found.name.endswith(".parquet") and not found.name.startswith("."):
                yield from _rows_of_file(found.url)
    except MissingFile:
        raise UsageError(f"There is no table at {urls.display(url)}.") from None
    except (ValueError, OSError, TypeError, csv.Error) as error:
        cause = urls.describe(error)
        raise UsageError(f"Cannot read the table {urls.display(url)}: {cause}.") from None


def _rows_of_file(url: str) -> Iterator[dict[str, Any]]:
    suffix = split_suffix(urls.basename(url))[1]
    with files.open_read(url) as file:
        if suffix == ".parquet":
            from saliency_core.inputs.parquet_pictures import ParquetPictures

            table = ParquetPictures(file)
            plain = [name for name in table.schema.names if name not in table.columns]
            for group in range(len(table.group_sizes)):
                for batch in table.batches(group, plain, 1024):
                    yield from batch.to_pylist()
        elif suffix in (".jsonl", ".ndjson"):
            yield from (dict(json.loads(line)) for line in file if line.strip())
        else:
            lines = text_lines(file)
            header = next(lines)
            # Every cell stays text: 007 is a name, and not a number.
            rows = csv.reader(chain([header], lines), delimiter=max(",;\t", key=header.count))
            columns = [cell.strip() for cell in next(rows, [])]
            yield from (dict(zip(columns, map(str.strip, row), strict=False)) for row in rows)
