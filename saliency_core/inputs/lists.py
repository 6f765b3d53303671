"""The paths in a text, CSV or Parquet list, one at a time."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

from saliency_core import files
from saliency_core.errors import UsageError
from saliency_core.inputs.names import PICTURES, TARS, split_suffix

LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", ".parquet")
_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename"),
    *("url", "imageurl", "uri", "image", "photo"),
)


def read_list(url: str) -> Iterator[str]:
    suffix = split_suffix(files.basename(url))[1]
    with files.open_read(url) as file:
        try:
            if suffix == ".parquet":
                cells = _parquet_cells(file)
            elif suffix in (".csv", ".tsv"):
                cells = _csv_cells(_lines(file))
            else:
                cells = (_unquoted(line.strip()) for line in _lines(file))
            yield from filter(None, map(str.strip, cells))
        except (ValueError, OSError, csv.Error) as error:
            cause = "it is not UTF-8" if isinstance(error, UnicodeError) else files.describe(error)
            raise UsageError(f"Cannot read the list {files.display(url)}: {cause}.") from None


def _lines(file: IO[bytes]) -> Iterator[str]:
    for line in io.TextIOWrapper(file, encoding="utf-8-sig", newline=""):
        if "\0" in line:
            raise UnicodeError
        yield line


def _unquoted(line: str) -> str:
    """File managers copy paths in quotes. A `#` starts a comment, or a photo's name."""
    if line.startswith("#") and not _names_input(line):
        return ""
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line


def _csv_cells(lines: Iterator[str]) -> Iterator[str]:
    first = next((line for line in lines if line.strip()), "")
    # Spreadsheets separate with semicolons wherever the comma is the decimal mark.
    delimiter = max(",;\t", key=lambda mark: len(next(csv.reader([first], delimiter=mark), [])))
    rows = csv.reader(
        chain([first], lines), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    header = next(rows, [])
    paths = [index for index, cell in enumerate(header) if _names_input(cell.strip())]
    if paths:
        column, body = paths[0], chain([header], rows)
    elif header:
        column, body = _path_column(header), chain(rows)
    else:
        return
    for row in body:
        if not "".join(row).strip():
            continue
        if len(header) == 1 and len(row) > 1:
            raise ValueError(f"line {rows.line_num} has a comma outside quotes")
        if len(row) <= column or not row[column].strip():
            raise ValueError(f"line {rows.line_num} has no path")
        yield row[column]


def _parquet_cells(file: IO[bytes]) -> Iterator[str]:
    import pyarrow.parquet as pq

    table = pq.ParquetFile(file)
    names = table.schema_arrow.names
    name = names[_path_column(names)]
    for batch in table.iter_batches(columns=[name], use_threads=False):
        for cell in batch.column(0).to_pylist():
            if not isinstance(cell, str):
                raise ValueError(f"the column '{name}' has a row with no path")
            yield cell


def _path_column(header: Sequence[str]) -> int:
    plain = ["".join(filter(str.isalpha, name.lower())) for name in header]
    for name in _COLUMNS:
        if name in plain:
            return plain.index(name)
    if len(header) == 1:
        return 0
    raise ValueError(f"none of its columns ({', '.join(header[:8])}) is called path, file or url")


def _names_input(cell: str) -> bool:
    suffix = split_suffix(cell)[1]
    return suffix in PICTURES or suffix in TARS or "://" in cell
