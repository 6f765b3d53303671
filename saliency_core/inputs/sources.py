"""From what a user calls the corpus to a stream of small entries. Nothing is decoded here."""

import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from saliency_core.errors import Forbidden, MissingFile, UsageError
from saliency_core.inputs import names
from saliency_core.inputs.lists import LISTS, read_list
from saliency_core.inputs.ucm2_files import ucm2_url
from saliency_core.io import files, listing, urls

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_WILDCARD = re.compile(r"[*?\[]")
_OUR_FOLDERS = frozenset(names.OUTPUT_FOLDERS.values())


class Entry(NamedTuple):
    """A photo or a tar of photos."""

    name: str
    """Unique in its source, relative, and safe to join to an output folder."""
    url: str
    size: int
    stamp: str
    """The time of change or the tag. Empty for a listed file that is missing."""
    ucm2: str = ""
    """The URL of the photo's precomputed contours, if the model reads them."""

    @property
    def is_tar(self) -> bool:
        return self.name.lower().endswith(names.TARS)


def list_inputs(images: urls.Location, out: urls.Location | None = None) -> Iterator[Entry]:
    """The photos and tars of a folder, file, glob, `{000..099}` range or list, in a fixed order.

    What `predict` has written, or will write to `out`, is left out.
    """
    source = urls.absolute(images)
    is_output = _output_test(out)
    if is_output(source):
        raise UsageError(f"{urls.display(source)} is where this run writes. Choose another --out.")
    found = files.stat(source)
    entries: Iterator[Entry]
    if found is None and _RANGE.search(source):
        root = urls.parent(source[: source.index("{")] + "_")
        entries = _listed(_expand_ranges(source), root, is_output)
    elif found is None and _WILDCARD.search(urls.display(source)):
        entries = _matching(source, is_output)
    elif found is None:
        raise UsageError(f"There is no file or folder at {urls.display(source)}.")
    elif found.is_dir:
        entries = _walk(source, is_output)
    elif names.split_suffix(urls.basename(source))[1] in LISTS:
        entries = _listed(read_list(source), urls.parent(source), is_output)
    else:
        name = names.contained(urls.basename(source))
        entries = iter([Entry(name, source, found.size, found.stamp)])
    return _not_empty(entries, source)


def list_pictures(folder: urls.Location) -> Iterator[Entry]:
    """The loose pictures below a folder; possibly none."""
    return (entry for entry in _walk(urls.absolute(folder), lambda _: False) if not entry.is_tar)


def with_ucm2(entry: Entry) -> Entry:
    """The photo with its contours, so that a change to either is a change to the entry."""
    if entry.is_tar:
        raise UsageError(f"A model that reads ucm2 files needs loose photos, not {entry.name}.")
    if entry.ucm2:
        return entry
    url = ucm2_url(entry.url)
    found = files.stat(url)
    beside = f"{found.size}:{found.stamp}" if found else "absent"
    return entry._replace(stamp=entry.stamp and f"{entry.stamp}+{beside}", ucm2=url)


def _not_empty(entries: Iterator[Entry], source: str) -> Iterator[Entry]:
    first = next(entries, None)
    if first is None:
        raise UsageError(f"There are no photos in {urls.display(source)}.")
    yield first
    yield from entries


def _output_test(out: urls.Location | None) -> Callable[[str], bool]:
    """Whether a URL lies among this run's outputs, by whichever links it is reached."""
    if out is None:
        return lambda _: False
    root = urls.absolute(out)
    written = tuple(_real(urls.join(root, folder)) + "/" for folder in _OUR_FOLDERS)
    return lambda url: (_real(url) + "/").startswith(written)


def _real(url: str) -> str:
    return os.path.realpath(url) if urls.is_local(url) else url


def _walk(
    folder: str,
    is_output: Callable[[str], bool],
    wanted: Callable[[listing.FileInfo], bool] = lambda _: True,
) -> Iterator[Entry]:
    def enter(found: listing.FileInfo) -> bool:
        base = found.name.rpartition("/")[2]
        if names.is_system_folder(base) or not wanted(found) or is_output(found.url):
            return False
        marker = urls.join(urls.parent(found.url), names.OUTPUT_MARKER)
        return base not in _OUR_FOLDERS or not files.exists(marker)

    for found in listing.walk(folder, enter):
        if wanted(found) and _is_input(found):
            yield Entry(names.printable(found.name), found.url, found.size, found.stamp)


def _is_input(found: listing.FileInfo) -> bool:
    suffix = names.split_suffix(found.name)[1]
    if names.is_system_file(found.name) or suffix in names.SIDECARS:
        return False
    if suffix in names.PICTURES or suffix in names.TARS:
        return True
    if not found.size:
        return False
    try:
        with files.open_read(found.url) as file:
            return names.starts_like_picture(file.read(16))
    except (MissingFile, Forbidden):
        return False


def _matching(pattern: str, is_output: Callable[[str], bool]) -> Iterator[Entry]:
    parts = pattern.split("/")
    # A folder that exists is meant as it is written, brackets and all.
    fixed = next(
        index
        for index, part in enumerate(parts)
        if index == len(parts) - 1
        or (_WILDCARD.search(part) and not files.is_dir("/".join(parts[: index + 1])))
    )
    return _walk(
        "/".join(parts[:fixed]) or "/",
        is_output,
        lambda found: _matches(found.name.split("/"), parts[fixed:], found.is_dir),
    )


def _matches(path: list[str], pattern: list[str], is_dir: bool) -> bool:
    """Whether a file matches or lies in a folder that does, or a folder may hold such a file."""
    if not pattern:
        return True
    if not path:
        return is_dir
    if pattern[0] == "**":
        return _matches(path, pattern[1:], is_dir) or _matches(path[1:], pattern, is_dir)
    same = fnmatchcase(path[0].lower(), pattern[0].lower())
    return same and _matches(path[1:], pattern[1:], is_dir)


def _expand_ranges(pattern: str) -> Iterator[str]:
    found = _RANGE.search(pattern)
    if found is None:
        yield pattern
        return
    for number in range(int(found[1]), int(found[2]) + 1):
        digits = str(number).zfill(len(found[1]))
        yield from _expand_ranges(pattern[: found.start()] + digits + pattern[found.end() :])


def _listed(paths: Iterable[str], root: str, is_output: Callable[[str], bool]) -> Iterator[Entry]:
    in_output = lru_cache(4096)(is_output)
    named = (item for item in _named(paths, root) if not in_output(item[1].rpartition("/")[0]))
    with ThreadPoolExecutor(32) as pool:
        while batch := list(islice(named, 1024)):
            # Threads hide a server's latency, and would only slow a local disk.
            each = map if urls.is_local(batch[0][1]) else pool.map
            yield from each(_entry, batch)


def _named(paths: Iterable[str], root: str) -> Iterator[tuple[str, str]]:
    """Each distinct URL once, named in a way that does not change as the list grows."""
    inside = root.removesuffix("/") + "/"
    # Hashes, since a million paths would cost several times the memory.
    seen_urls: set[int] = set()
    seen_names: set[int] = set()
    for path in paths:
        if "://" in path and not path.startswith("file://"):
            url = path
        elif path.startswith(("/", "~/", "file://")):
            url = urls.absolute(path)
        else:
            path = posixpath.normpath(path.replace("\\", "/"))
            url = _below(root, path)
        shown = url.removeprefix(inside) if url.startswith(inside) else path
        if "://" in url:
            shown = urls.display(url).removeprefix(urls.display(inside)).split("://")[-1]
        name = names.contained(shown)
        stem, suffix = names.split_suffix(name)
        is_sidecar = suffix in names.SIDECARS and not url.startswith("http")
        if is_sidecar or names.is_system_file(name) or hash(url) in seen_urls:
            continue
        if hash(name) in seen_names:
            name = f"{stem}-{hashlib.sha256(url.encode()).hexdigest()[:12]}{suffix}"
        seen_urls.add(hash(url))
        seen_names.add(hash(name))
        yield name, url


def _below(root: str, path: str) -> str:
    while path.startswith("../"):
        root, path = urls.parent(root), path[3:]
    return urls.join(root, path)


def _entry(named: tuple[str, str]) -> Entry:
    name, url = named
    try:
        found = files.stat(url)
    except Forbidden:
        found = None
    return Entry(name, url, found.size, found.stamp) if found else Entry(name, url, 0, "")
