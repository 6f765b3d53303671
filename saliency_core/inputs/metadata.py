"""A user's table that says something of each photo, such as which camera took it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from saliency_core.errors import MissingFile, UsageError
from saliency_core.inputs.datasets import Pictures
from saliency_core.inputs.fields import Fields, called, chosen
from saliency_core.inputs.names import PICTURES, is_parquet, split_suffix
from saliency_core.inputs.samples import as_text
from saliency_core.inputs.spool import Spool
from saliency_core.inputs.tables import ERRORS, cause_of, csv_rows, text_lines
from saliency_core.io import files, listing, urls

_TRIED_ROWS = 200
_KEY = re.compile(r"(.*[-_ ])?(name|key|path|file|image|photo|id)|filename|imageid", re.IGNORECASE)
_READERS: dict[re.Pattern[str], Callable[[str], Any]] = {
    re.compile(r"-?(0|[1-9][0-9]{0,17})"): int,
    re.compile(r"-?(0|[1-9][0-9]*)?(\.[0-9]+|(?<=[0-9]))(e[-+]?[0-9]+)?", re.IGNORECASE): float,
    # A comma before exactly three digits may also part thousands, so that stays text.
    re.compile(r"-?(0|[1-9][0-9]*)(,([0-9]{1,2}|[0-9]{4,}))?"): lambda x: float(
        x.replace(",", ".")
    ),
    re.compile(r"true|false", re.IGNORECASE): lambda x: x.lower() == "true",
}
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(?:\.0)?")


class Metadata:
    """Some columns of a CSV, JSON Lines or Parquet table, by the names of photos or masks."""

    def __init__(self, table: urls.Location, wanted: Sequence[str], named: Pictures) -> None:
        self._table, self._masks, self._wanted = urls.display(table), named, wanted
        rows = table_rows(urls.absolute(table), wanted)
        self.head = head = list(islice(rows, _TRIED_ROWS))
        self.columns = list(dict.fromkeys(name for row in head for name in row if name))
        self._rows = chain(head, rows)

    def __getitem__(self, name: str) -> Fields:
        """The wanted columns. Raises UsageError if two rows disagree."""
        found: Fields = dict.fromkeys(self._wanted)
        for row in self._values[name]:
            for column, value in row.items():
                if None not in (value, found[column]) and value != found[column]:
                    both = " and ".join(sorted(map(str, (found[column], value))))
                    raise UsageError(f"{self._table} gives {name} both {both}.")
                found[column] = found[column] if value is None else value
        return found

    def typed(self, name: str) -> Fields:
        """Like indexing, but a column of text that holds only numbers or truths gives those."""
        return {
            column: self._readers[column](x) if isinstance(x, str) else x
            for column, x in self[name].items()
        }

    @cached_property
    def _values(self) -> Spool:
        def fit(name: str) -> tuple[int, bool]:
            named = {self._name_in(row, name) for row in self.head} - {None}
            return len(named), bool(_KEY.fullmatch(name))

        key = max(self.columns, key=fit, default="")
        named = ((self._name_in(row, key), row) for row in self._rows)
        values = Spool((name, chosen(row, self._wanted)) for name, row in named if name)
        if not len(values):
            raise UsageError(
                f"No row of {self._table} names a photo. It needs a column of names such as "
                f"{next(iter(self._masks))[0]}."
            )
        return values

    @cached_property
    def _readers(self) -> dict[str, Callable[[str], Any]]:
        fitting = {column: [*_READERS] * _is_text(self._table) for column in self._wanted}
        for column, value in (x for _, rows in self._values for row in rows for x in row.items()):
            if isinstance(value, str):
                fitting[column] = [x for x in fitting[column] if x.fullmatch(value)]
        return {column: _READERS[forms[0]] if forms else str for column, forms in fitting.items()}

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


def _is_header(wanted: Sequence[str], cells: list[str]) -> bool:
    known = any(called(name, cells) for name in wanted) or any(map(_KEY.fullmatch, cells))
    return known and sum(map(bool, cells)) > 1


def _is_text(url: str) -> bool:
    return split_suffix(url)[1] not in (".parquet", ".jsonl", ".ndjson", "")


def table_rows(url: str, wanted: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The rows of a file, or of the Parquet files below a folder. `wanted` mark the header."""
    try:
        if not files.is_dir(url):
            yield from _rows_of_file(url, wanted)
            return
        for found in listing.walk(url, lambda folder: "=" in urls.basename(folder.url)):
            if is_parquet(found.name) and not urls.basename(found.url).startswith("."):
                yield from _rows_of_file(found.url, wanted)
    except MissingFile:
        raise UsageError(f"There is no table at {urls.display(url)}.") from None
    except (*ERRORS, TypeError) as error:
        raise UsageError(f"Cannot read the table {urls.display(url)}: {cause_of(error)}.") from None


def _rows_of_file(url: str, wanted: Sequence[str]) -> Iterator[dict[str, Any]]:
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
            rows = csv_rows(text_lines(file), partial(_is_header, wanted))
            _, header = next(rows, (0, []))
            yield from (
                {x: y or None for x, y in zip(header, cells, strict=False)} for _, cells in rows
            )
