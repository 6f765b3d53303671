"""The paths in a text, CSV or Parquet list, one at a time."""

import codecs
import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import IO

from saliency_core.errors import UsageError
from saliency_core.inputs.names import PICTURES, is_archive, split_suffix
from saliency_core.io import files, urls

LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", ".parquet")
_MOST_TITLE_LINES = 20
_BLOCK_BYTES = 1 << 16
_NO_TEXT = "it is not UTF-8, UTF-16 or Windows-1252 throughout. Save it as UTF-8"
_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename"),
    *("url", "imageurl", "uri", "image", "photo"),
)


def read_list(url: str) -> Iterator[str]:
    suffix = split_suffix(urls.basename(url))[1]
    with files.open_read(url) as file:
        try:
            if suffix == ".parquet":
                cells = _parquet_cells(file)
            elif suffix in (".csv", ".tsv"):
                cells = _csv_cells(text_lines(file))
            else:
                cells = _text_cells(text_lines(file))
            yield from filter(None, map(str.strip, cells))
        except (ValueError, OSError, csv.Error) as error:
            cause = _NO_TEXT if isinstance(error, UnicodeError) else urls.describe(error)
            raise UsageError(f"Cannot read the list {urls.display(url)}: {cause}.") from None


def text_lines(file: IO[bytes]) -> Iterator[str]:
    last = ""
    for text in _text_blocks(file):
        if "\0" in text:
            raise UnicodeError
        joined = last + text.removeprefix("\ufeff")
        *lines, last = io.StringIO(joined, newline="").readlines() or [""]
        yield from lines
    yield last


def _text_blocks(file: IO[bytes]) -> Iterator[str]:
    """The first block that is not ASCII decides the encoding, however far into the file it is."""
    blocks = iter(lambda: file.read(_BLOCK_BYTES) + file.readline(), b"")
    for block in blocks:
        if block.isascii():
            yield block.decode()
            continue
        from bs4 import UnicodeDammit

        # In UTF-16 a block ends halfway through its last line feed.
        sample = block + bytes(len(block) % 2)
        found = UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252"]).original_encoding
        yield from codecs.iterdecode(chain([block], blocks), found or "utf-8")


def _text_cells(lines: Iterator[str]) -> Iterator[str]:
    """One path a line. But a spreadsheet saves text as a table, with tabs between its cells."""
    first = next((line for line in lines if line.strip()), "")
    cells, lines = first.strip().split("\t"), chain([first], lines)
    is_table = _known_column(cells) is not None or (len(cells) > 1 and _starts_table(cells))
    if is_table and not first.startswith("#"):
        return _csv_cells(lines)
    return (_unquoted(line.strip()) for line in lines)


def _unquoted(line: str) -> str:
    """File managers copy paths in quotes. A `#` starts a comment, or a photo's name."""
    if line.startswith("#") and not _names_input(line):
        return ""
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line


def _csv_cells(lines: Iterator[str]) -> Iterator[str]:
    head = list(islice(lines, _MOST_TITLE_LINES))
    # Spreadsheets put titles above the header. A list without a header starts with its first path.
    starts = [index for index, line in enumerate(head) if _starts_table(_split(line)[1])]
    filled = [index for index, line in enumerate(head) if line.strip()]
    if not filled:
        return
    start = (
        starts[0] if starts and _known_column(_split(head[starts[0]])[1]) is not None else filled[0]
    )
    rows = csv.reader(
        chain(head[start:], lines),
        delimiter=_split(head[start])[0],
        strict=True,
        skipinitialspace=True,
    )
    header = next(rows)
    paths = [index for index, cell in enumerate(header) if _names_input(cell.strip())]
    if paths or (len(header) == 1 and "/" in header[0]):
        column, body = (paths or [0])[0], chain([header], rows)
    else:
        column, body = _path_column(header), chain(rows)
    for row in body:
        if not "".join(row).strip():
            continue
        if len(header) == 1 and len(row) > 1:
            raise ValueError(f"line {start + rows.line_num} has more cells than the first")
        if len(row) <= column or not row[column].strip():
            raise ValueError(f"line {start + rows.line_num} has no path")
        yield row[column]


def _split(line: str) -> tuple[str, list[str]]:
    """The delimiter and the cells. Where the comma is the decimal mark, it is a semicolon."""
    tried = ((mark, next(csv.reader([line], delimiter=mark), [])) for mark in ",;\t")
    return max(tried, key=lambda item: len(item[1]))


def _starts_table(cells: list[str]) -> bool:
    return _known_column(cells) is not None or any(_names_input(cell.strip()) for cell in cells)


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


def _known_column(header: Sequence[str]) -> int | None:
    plain = ["".join(filter(str.isalnum, name.lower())) for name in header]
    return next((plain.index(name) for name in _COLUMNS if name in plain), None)


def _path_column(header: Sequence[str]) -> int:
    if (known := _known_column(header)) is not None:
        return known
    if len(header) == 1:
        return 0
    raise ValueError(f"none of its columns ({', '.join(header[:8])}) is called path, file or url")


def _names_input(cell: str) -> bool:
    suffix = split_suffix(cell)[1]
    return suffix in PICTURES or is_archive(cell) or "://" in cell
