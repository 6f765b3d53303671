"""A user's table that says something of each photo, such as which camera took it."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

from saliency_core.errors import MissingFile, UsageError
from saliency_core.inputs.datasets import Pictures
from saliency_core.inputs.names import PICTURES, is_parquet, split_suffix
from saliency_core.inputs.samples import as_text
from saliency_core.inputs.spool import Spool
from saliency_core.inputs.tables import ERRORS, cause_of, csv_rows, text_lines
from saliency_core.io import files, listing, urls

_TRIED_ROWS = 200
_KEY = re.compile(r"(.*[-_ ])?(name|key|path|file|image|photo|id)|filename|imageid", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0)?")


class Metadata:
    """One column of a CSV, JSON Lines or Parquet table, by the names of some masks."""

    def __init__(self, table: urls.Location, column: str, masks: Pictures) -> None:
        self._table, self._masks = urls.display(table), masks
        rows = table_rows(urls.absolute(table), column)
        head = list(islice(rows, _TRIED_ROWS))
        columns = list(dict.fromkeys(name for row in head for name in row if name))
        if not (found := column_called(column, columns)):
            raise UsageError(
                f"{self._table} has no column {column}. It has: {', '.join(columns) or 'nothing'}."
            )

        def fit(name: str) -> tuple[int, bool]:
            named = {self._name_in(row, name) for row in head} - {None}
            return len(named), bool(_KEY.fullmatch(name))

        key = max(columns, key=fit)
        named = ((self._name_in(row, key), row.get(found)) for row in chain(head, rows))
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

    def _name_in(self, row: dict[str, Any], column: str) -> str | None:
        """Tables add suffixes and leading folders to a name, and drop its leading zeros."""
        text = (as_text(row.get(column)) or "").replace("\\", "/")
        stem, suffix = split_suffix(text)
        parts = (stem if suffix in PICTURES else text).split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        if name := next(filter(None, map(self._masks.spelling, endings)), None):
            return name
        # Other columns of numbers, such as classes, would match too.
        number = _KEY.fullmatch(column) and _WHOLE_NUMBER.fullmatch(text)
        names = self._by_number[number[1]] if number else []
        return names[0] if len(names) == 1 else None

    @cached_property
    def _by_number(self) -> Spool:
        numbers = ((_WHOLE_NUMBER.fullmatch(x.rpartition("/")[2]), x) for x, _ in self._masks)
        return Spool((number[1], name) for number, name in numbers if number)


def column_called(wanted: str, columns: Iterable[str]) -> str | None:
    """The column of this name, or failing that of this name in another case."""
    alike = [name for name in columns if name.lower() == wanted.lower()]
    return wanted if wanted in alike else next(iter(alike), None)


def table_rows(url: str, column: str) -> Iterator[dict[str, Any]]:
    """The rows of a file, or of the Parquet files below a folder. `column` marks the header."""
    try:
        if not files.is_dir(url):
            yield from _rows_of_file(url, column)
            return
        for found in listing.walk(url, lambda folder: "=" in urls.basename(folder.url)):
            if is_parquet(found.name) and not urls.basename(found.url).startswith("."):
                yield from _rows_of_file(found.url, column)
    except MissingFile:
        raise UsageError(f"There is no table at {urls.display(url)}.") from None
    except (*ERRORS, TypeError) as error:
        raise UsageError(f"Cannot read the table {urls.display(url)}: {cause_of(error)}.") from None


def _rows_of_file(url: str, column: str) -> Iterator[dict[str, Any]]:
    suffix = split_suffix(urls.basename(url))[1]
    with files.open_read(url) as file:
        if suffix == ".parquet":
            from saliency_core.inputs.parquet_columns import partitions
            from saliency_core.inputs.parquet_pictures import ParquetPictures

            table, fixed = ParquetPictures(file), partitions(url)
            plain = [name for name in table.paths if name not in table.columns]
            for group in range(len(table.group_sizes)):
                for batch in table.batches(group, plain, 1024):
                    yield from (fixed | row for row in batch.to_pylist())
        elif suffix in (".jsonl", ".ndjson"):
            yield from (dict(json.loads(line)) for line in text_lines(file) if line.strip())
        else:
            rows = csv_rows(text_lines(file), lambda x: bool(x[1:] and column_called(column, x)))
            _, header = next(rows, (0, []))
            yield from (dict(zip(header, cells, strict=False)) for _, cells in rows)
