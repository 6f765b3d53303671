"""The paths in a text, CSV or Parquet list, one at a time."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

from saliency_core.errors import UsageError
from saliency_core.inputs.names import PICTURES, is_archive, split_suffix
from saliency_core.inputs.tables import ERRORS, cause_of, csv_rows, text_lines
from saliency_core.io import files, urls

LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", ".parquet")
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
        except ERRORS as error:
            cause = cause_of(error)
            raise UsageError(f"Cannot read the list {urls.display(url)}: {cause}.") from None


def _text_cells(lines: Iterator[str]) -> Iterator[str]:
    """One path a line. But a spreadsheet saves text as a table, with tabs between its cells."""
    first = next((line for line in lines if line.strip()), "")
    cells, lines = first.strip().split("\t"), chain([first], lines)
    is_table = known_column(cells) is not None or (len(cells) > 1 and _starts_table(cells))
    is_table |= first.lower().startswith("sep=")
    if is_table and not first.startswith("#"):
        return _csv_cells(lines)
    return (_unquoted(line.strip()) for line in lines)


def _unquoted(line: str) -> str:
    """File managers copy paths in quotes. A `#` starts a comment, or a photo's name."""
    if line.startswith("#") and not names_input(line):
        return ""
    return line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line


def _csv_cells(lines: Iterator[str]) -> Iterator[str]:
    has_paths = False

    def is_header(cells: list[str]) -> bool:
        """No row below the first path is a header, whatever its cells say."""
        nonlocal has_paths
        known = known_column(cells) is not None and not has_paths
        has_paths |= _starts_table(cells)
        return known

    rows = csv_rows(lines, is_header)
    if not (first := next(rows, None)):
        return
    header = first[1]
    paths = [index for index, cell in enumerate(header) if names_input(cell)]
    if paths or (len(header) == 1 and "/" in header[0]):  # a list need have no header
        column, body = (paths or [0])[0], chain([first], rows)
    else:
        column, body = _path_column(header), chain(rows)
    for line, row in body:
        if len(header) == 1 and len(row) > 1:
            raise ValueError(f"line {line} has more cells than the first")
        if len(row) <= column or not row[column]:
            raise ValueError(f"line {line} has no path")
        yield row[column]


def _starts_table(cells: list[str]) -> bool:
    return known_column(cells) is not None or any(names_input(cell.strip()) for cell in cells)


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


def known_column(header: Sequence[str]) -> int | None:
    plain = ["".join(filter(str.isalnum, name.lower())) for name in header]
    return next((plain.index(name) for name in _COLUMNS if name in plain), None)


def _path_column(header: Sequence[str]) -> int:
    if (known := known_column(header)) is not None:
        return known
    if len(header) == 1:
        return 0
    raise ValueError(f"none of its columns ({', '.join(header[:8])}) is called path, file or url")


def names_input(cell: str) -> bool:
    suffix = split_suffix(cell)[1]
    return suffix in PICTURES or is_archive(cell) or "://" in cell
