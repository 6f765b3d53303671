"""Entries for files that a list or a range names. They are looked up, and no folder is listed."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from saliency_core.errors import Forbidden
from saliency_core.inputs import names
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.parquet_kinds import parquet_kind
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import Spread, batched
from saliency_core.io.remote import is_hub

RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
IN_ARCHIVE = "(?i)^(.*?(?:" + "|".join(names.ARCHIVES).replace(".", r"\.") + "))/(.+)$"
"""A sample's path, as the table has it: its archive's, and its name there."""
_IN_ARCHIVE = re.compile(IN_ARCHIVE)
_AT_A_TIME = 20_000


def expand_ranges(pattern: str) -> Iterator[str]:
    found = RANGE.search(pattern)
    if found is None:
        yield pattern
        return
    for number in range(int(found[1]), int(found[2]) + 1):
        digits = str(number).zfill(len(found[1]))
        yield from expand_ranges(pattern[: found.start()] + digits + pattern[found.end() :])


def named_entries(paths: Iterable[str], root: str, spread: Spread) -> Iterator[Entry]:
    """In the list's order. A file that is named twice comes twice.

    A sample has its own name, and the URL, the size and the stamp of its archive.
    """
    archive = lru_cache(4096)(_archive)
    folder = lru_cache(64)(lambda url: {found.url: found for found in listing.list_dir(url)})

    def in_folder(url: str) -> listing.FileInfo | None:
        return folder(urls.parent(url)).get(url) if is_hub(url) else _stat(url)

    for batch in batched(_named(paths, root), _AT_A_TIME):
        files_named = []
        for name, url in batch:
            inside = _IN_ARCHIVE.match(url)
            if inside and (found := archive(inside[1])):
                yield Entry(name, found.url, found.size, found.stamp)
            else:
                files_named.append((name, url))
        if is_hub(batch[0][1]):  # one call for a folder, in place of one for each file
            yield from filter(None, (_entry(named, in_folder) for named in files_named))
            continue
        local = urls.is_local(batch[0][1]) or not files_named
        yield from filter(None, (map if local else spread)(_entry, files_named))


def _archive(url: str) -> listing.FileInfo | None:
    found = _stat(url)
    return None if found is None or found.is_dir else found


def _named(paths: Iterable[str], root: str) -> Iterator[tuple[str, str]]:
    """Names and URLs. A name does not change as the list grows."""
    inside = root.removesuffix("/") + "/"
    for path in paths:
        if "://" in path and not path.startswith("file://"):
            url = path
        elif path.startswith(("/", "~/", "file://")):
            url = urls.absolute(path)
        else:
            path = path.replace("\\", "/")
            # In the key of an object, a doubled slash is part of the name.
            path = path if "//" in path and not urls.is_local(root) else posixpath.normpath(path)
            url = _below(root, path)
        shown = url.removeprefix(inside) if url.startswith(inside) else path
        if "://" in url:
            shown = urls.display(url).removeprefix(urls.display(inside)).split("://")[-1]
        name = names.contained(shown)
        is_sidecar = names.split_suffix(name)[1] in names.SIDECARS and not url.startswith("http")
        if (names.is_parquet(name) or not is_sidecar) and not names.is_system_file(name):
            yield name, url


def _below(root: str, path: str) -> str:
    while path.startswith("../"):
        root, path = urls.parent(root), path[3:]
    return urls.join(root, path)


def _stat(url: str) -> listing.FileInfo | None:
    if url.startswith("/"):
        with suppress(OSError, ValueError):  # the quick way; the other says what is wrong
            return listing.local_info("", url, os.stat(url))  # noqa: PTH116
    with suppress(Forbidden):
        return files.stat(url)
    return None


def _entry(
    named: tuple[str, str], stat: Callable[[str], listing.FileInfo | None] = _stat
) -> Entry | None:
    name, url = named
    if names.is_parquet(name) and parquet_kind(url) != "pictures":
        return None
    for spelling in _spellings(url):
        if found := stat(spelling):
            return Entry(name, spelling, found.size, found.stamp)
    return Entry(name, url, 0, "")


def _spellings(url: str) -> Iterator[str]:
    """macOS stores accents apart from their letters, and lists seldom do."""
    yield url
    if url.isascii() or url.startswith("http"):
        return
    parts = url.split("/")
    for first in reversed(range(len(parts))):
        for form in ("NFD", "NFC") if not parts[first].isascii() else ():
            rest = unicodedata.normalize(form, "/".join(parts[first:]))
            yield "/".join([*parts[:first], rest])
