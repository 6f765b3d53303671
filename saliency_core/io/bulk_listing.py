"""Listing a large remote tree with many requests at once."""

from collections.abc import Iterator
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple

from saliency_core.io.batches import Spread, in_threads
from saliency_core.io.listing import FileInfo, children, s3_pages, walk
from saliency_core.io.remote import is_s3
from saliency_core.io.urls import Location, absolute, is_local

_KEYS_AT_A_TIME = 4000
_RANGES_AT_A_TIME = 64


class _Range(NamedTuple):
    """One folder's own files or, on S3, the keys below a folder that lie between two names."""

    folder: str
    prefix: str = ""
    after: str = ""
    until: str | None = None


def list_tree(folder: Location, spread: Spread = in_threads) -> Iterator[FileInfo]:
    """Every file below a folder, in any order."""
    folder = absolute(folder)
    if is_local(folder):
        yield from walk(folder)
        return
    waiting = [_Range(folder)]
    while waiting:
        now, waiting = waiting[:_RANGES_AT_A_TIME], waiting[_RANGES_AT_A_TIME:]
        for found, more in spread(_list_keys if is_s3(folder) else _list_folder, now):
            waiting += more
            yield from found


def _list_folder(wanted: _Range) -> tuple[list[FileInfo], list[_Range]]:
    listed = list(children(wanted.folder, wanted.prefix))
    below = [_Range(found.url, f"{found.name}/") for found in listed if found.is_dir]
    return [found for found in listed if not found.is_dir], below


def _list_keys(wanted: _Range) -> tuple[list[FileInfo], list[_Range]]:
    """The first keys of a range, and ranges that cover the rest of it."""
    listed: list[FileInfo] = []
    for page in s3_pages(wanted.folder, wanted.after):
        inside = [found for found in page if wanted.until is None or found.name <= wanted.until]
        listed += inside
        if len(inside) < len(page):
            break
        if len(listed) >= _KEYS_AT_A_TIME:
            cuts = _cuts(listed[0].name, listed[-1].name, wanted.until)
            return listed, [_Range(wanted.folder, "", *ends) for ends in pairwise(cuts)]  # type: ignore[arg-type]
    return listed, []


def _cuts(first: str, last: str, until: str | None) -> list[str | None]:
    """S3 cannot say where its keys lie. Ranges that grow from `last` find them, dense or not."""
    shared = len(commonprefix([first, last]))  # noqa: RUF071
    guesses = {
        last[:place] + chr(ord(last[place]) + 1)
        for place in range(min(shared + 1, len(last)))
        if last[place] < "~"
    }
    return [last, *sorted(cut for cut in guesses if until is None or cut < until), until]
