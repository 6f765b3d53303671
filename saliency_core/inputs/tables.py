"""Reading CSV and its like as spreadsheets and programs save them."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO

from saliency_core.io import urls

ERRORS = (ValueError, OSError, csv.Error)
"""What reading a table raises. `cause_of` words it."""

_MOST_TITLE_LINES = 20
_BLOCK_BYTES = 1 << 16
_SEPARATOR = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE | re.DOTALL)


def csv_rows(
    lines: Iterator[str], is_header: Callable[[list[str]], bool]
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line, from the header or else the first row on.

    Every cell stays text: 007 is a name, and not a number.
    """
    head, marks = list(islice(lines, _MOST_TITLE_LINES)), ",;\t"
    if head and (stated := _SEPARATOR.fullmatch(head[0])):
        head[0], marks = "\n", stated[1]
    splits = {index: _split(line, marks) for index, line in enumerate(head) if line.strip()}
    # Spreadsheets put titles above the header.
    headers = (index for index, (_, cells) in splits.items() if is_header(cells))
    if (start := next(chain(headers, splits), None)) is None:
        return
    rows = csv.reader(
        chain(head[start:], lines), delimiter=splits[start][0], strict=True, skipinitialspace=True
    )
    line = start + 1
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = start + rows.line_num + 1
    except csv.Error:
        raise ValueError(
            f"line {line} has a quote that is not closed where its cell ends"
        ) from None


def cause_of(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "it is not UTF-8, UTF-16 or Windows-1252 throughout. Save it as UTF-8"
    return urls.describe(error)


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


def _split(line: str, marks: str) -> tuple[str, list[str]]:
    """The delimiter and the cells. Where the comma is the decimal mark, it is a semicolon."""
    tried = ((mark, next(csv.reader([line], delimiter=mark), [])) for mark in marks)
    mark, cells = max(tried, key=lambda item: len(item[1]))
    return mark, [cell.strip() for cell in cells]
