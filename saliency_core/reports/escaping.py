"""Users' text, made to stay text in each kind of table."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After the \\ that ends a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


def one_line(text: str) -> str:
    """Line breaks, control codes and undecodable bytes, spelt out."""
    return re.sub(
        "[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]",
        lambda found: ascii(found[0])[1:-1],
        text,
    )


def latex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))


def markdown(text: str) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", one_line(text)), quote=False)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table for a terminal: names on the left, and numbers to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def csv_table(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return table.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # Where the list separator is a semicolon, a cell starts after each one too.
    return re.sub(r"(^|;)(?= *(?:[=+@]|-.))", r"\1'", one_line(cell))
