"""From what a user calls the corpus to a stream of small entries. Nothing is decoded here."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain, pairwise
from typing import Literal

from saliency_core.errors import Forbidden, MissingFile, UsageError
from saliency_core.inputs import names
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.lists import LISTS, read_list
from saliency_core.inputs.named_files import RANGE, expand_ranges, named_entries
from saliency_core.inputs.parquet_kinds import parquet_kind
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import Spread, in_threads
from saliency_core.io.bulk_listing import list_tree
from saliency_core.io.lease import state_url

_WILDCARD = re.compile(r"[*?\[]")
_OUR_FOLDERS = frozenset(names.OUTPUT_FOLDERS.values())
_KNOWN = names.PICTURES | set(names.TARS)
_SNIFFED_TOGETHER = 2000
_UNLISTED = "Cannot be listed: it is a broken link, or permission is denied."
_SAVED_TO_DISK = (
    "Unsupported format: it holds pictures as Hugging Face's save_to_disk writes them. Convert "
    "the dataset with datasets.load_from_disk(FOLDER).to_parquet(FILE), and give that file."
)


@dataclass(frozen=True)
class Corpus:
    """A folder, one file, a glob, a `{000..099}` range or a list."""

    kind: Literal["folder", "file", "glob", "range", "list"]
    url: str
    root: str
    """The folder that names are relative to."""

    @property
    def selection(self) -> str:
        """Which files below the root are meant: a name, a pattern, or nothing for all."""
        if self.kind in ("file", "list"):
            return urls.basename(self.url)
        return self.url.removeprefix(self.root).removeprefix("/")

    def entries(self, out: str | None = None, spread: Spread = in_threads) -> Iterator[Entry]:
        """At least one. Those that `predict` may have written, here or to `out`, are marked."""
        entries: Iterable[Entry]
        if self.kind == "file":
            found = files.stat(self.url)
            size, stamp = (found.size, found.stamp) if found else (0, "")
            entry = Entry(names.contained(urls.basename(self.url)), self.url, size, stamp)
            entries = [(entry.name.endswith(".arrow") and _if_picture(entry)) or entry]
        elif self.kind in ("range", "list"):
            paths = expand_ranges(self.url) if self.kind == "range" else read_list(self.url)
            entries = _marked(named_entries(paths, self.root, spread), None, out)
        else:
            entries = _marked(_inputs(_less_sidecars(self._files(spread)), spread), self.root, out)
        rest = iter(entries)
        if (first := next(rest, None)) is None:
            raise UsageError(f"There are no photos in {urls.display(self.url)}.")
        yield first
        yield from rest

    def _files(self, spread: Spread) -> Iterator[listing.FileInfo]:
        if self.kind == "glob":
            pattern = self.selection.split("/")

            def wanted(found: listing.FileInfo) -> bool:
                return _matches(found.name.split("/"), pattern, found.is_dir or found.unreachable)

            return filter(wanted, listing.walk(self.root, lambda f: _enters(f) and wanted(f)))
        if urls.is_local(self.root):
            return listing.walk(self.root, _enters)
        return (
            found
            for found in list_tree(self.root, spread)
            if not any(map(names.is_system_folder, found.name.split("/")[:-1]))
        )


def find_corpus(images: urls.Location, out: urls.Location | None = None) -> Corpus:
    source = urls.absolute(images)
    if out is not None and among_outputs(source, urls.absolute(out)):
        raise UsageError(f"{urls.display(source)} is where this run writes. Choose another --out.")
    is_range, is_glob = RANGE.search(source), _WILDCARD.search(urls.display(source))
    try:
        found = files.stat(source)
    except Forbidden:  # to a reader who may not list, S3 says this of what is missing too
        if not (is_range or is_glob):
            raise
        found = None
    kind: Literal["file", "glob", "range", "list"]
    if found and found.is_dir:
        return Corpus("folder", source, source)
    if found:
        return Corpus("list" if _is_list(source) else "file", source, urls.parent(source))
    if is_range:
        kind, root = "range", urls.parent(source[: source.index("{")] + "_")
    elif is_glob:
        kind, root = "glob", _fixed_folder(source)
    else:
        raise UsageError(f"There is no file or folder at {urls.display(source)}.")
    return Corpus(kind, source, root)


def among_outputs(url: str, out: str) -> bool:
    """Whether `predict` writes its pictures there."""
    return bool(_output_path(url, _output_folders(out)))


def list_pictures(folder: urls.Location) -> Iterator[Entry]:
    """The loose pictures below a folder, but for `predict`'s folders in it; possibly none."""
    root = urls.absolute(folder)
    listed = (x for x in listing.walk(root, _enters) if not names.is_parquet(x.name))
    for entry in _marked(_inputs(listed, in_threads), root, None):
        if not (entry.is_tar or entry.output_folder):
            yield entry


def _is_list(url: str) -> bool:
    """Stored bytes win over any column of paths or URLs."""
    if not names.is_parquet(name := urls.basename(url)):
        return names.split_suffix(name)[1] in LISTS
    if (kind := parquet_kind(url)) == "sidecar":
        raise UsageError(
            f"{urls.display(url)} is img2dataset's log of its downloads, and holds no pictures. "
            "Give the tar or the folder beside it."
        )
    return kind == "table"


def _less_sidecars(listed: Iterable[listing.FileInfo]) -> Iterator[listing.FileInfo]:
    """img2dataset puts a table beside each tar. There is no need to open them all."""
    for found, after in pairwise(chain(listed, [None])):
        if found and not (
            names.is_parquet(found.name) and after and after.name == f"{found.name[:-8]}.tar"
        ):
            yield found


def _enters(folder: listing.FileInfo) -> bool:
    return not names.is_system_folder(folder.name.rpartition("/")[2])


def _inputs(listed: Iterable[listing.FileInfo], spread: Spread) -> Iterator[Entry]:
    unknown: list[Entry] = []
    for name, url, size, stamp, _, unreachable in listed:
        suffix = names.split_suffix(name)[1]
        if (suffix in names.SIDECARS and suffix != ".parquet") or names.is_system_file(name):
            continue
        entry = Entry(names.printable(name), url, size, stamp)
        if suffix in _KNOWN:
            yield entry
        elif unreachable and not names.is_system_folder(name.rpartition("/")[2]):
            yield entry._replace(problem=_UNLISTED)
        elif size and urls.is_local(url):
            yield from filter(None, [_if_picture(entry)])
        elif size:
            unknown.append(entry)
            if len(unknown) == _SNIFFED_TOGETHER:
                yield from filter(None, spread(_if_picture, unknown))
                unknown = []
    if unknown:
        yield from filter(None, spread(_if_picture, unknown))


def _if_picture(entry: Entry) -> Entry | None:
    if names.is_parquet(entry.name):
        return entry if parquet_kind(entry.url) == "pictures" else None
    with suppress(MissingFile, Forbidden):
        if names.split_suffix(entry.name)[1] == ".arrow":  # its schema comes first
            schema = files.read_range(entry.url, 0, min(1 << 16, entry.size))
            return entry._replace(problem=_SAVED_TO_DISK) if b'"Image"' in schema else None
        if names.starts_like_picture(files.read_range(entry.url, 0, min(16, entry.size))):
            return entry
    return None


def _marked(entries: Iterable[Entry], root: str | None, out: str | None) -> Iterator[Entry]:
    """Note which entries lie among the outputs of `out`, or of an output folder within `root`."""
    written = _output_folders(out) if out else {}

    @lru_cache(4096)
    def place_of(folder: str) -> tuple[str, str] | None:
        if out and (path := _output_path(folder, written)):
            return out, path
        return _earlier_output(folder, root) if root else None

    for entry in entries:
        folder, _, base = entry.url.rpartition("/")
        if place := place_of(folder):
            entry = entry._replace(output_folder=place[0], output_path=f"{place[1]}/{base}")
        yield entry


def _earlier_output(folder: str, root: str) -> tuple[str, str] | None:
    if folder.startswith(inside := urls.join(root, "")):
        parts = folder.removeprefix(inside).split("/")
        for depth, part in enumerate(parts):
            above = urls.join(root, *parts[:depth])
            if part in _OUR_FOLDERS and files.exists(state_url(above)):
                return above, "/".join(parts[depth:])
    return None


def _output_folders(out: str) -> dict[str, str]:
    return {name: _real(urls.join(out, name)) for name in _OUR_FOLDERS}


def _output_path(url: str, folders: dict[str, str]) -> str:
    """The path of a URL among a run's outputs, by whichever links it is reached."""
    real = _real(url)
    for name, folder in folders.items():
        if (real + "/").startswith(folder + "/"):
            return name + real[len(folder) :]
    return ""


def _real(url: str) -> str:
    return os.path.realpath(url) if urls.is_local(url) else url


def _fixed_folder(pattern: str) -> str:
    parts = pattern.split("/")
    # A folder that exists is meant as it is written, brackets and all.
    fixed = next(
        index
        for index, part in enumerate(parts)
        if index == len(parts) - 1
        or (_WILDCARD.search(part) and not files.is_dir("/".join(parts[: index + 1])))
    )
    return "/".join(parts[:fixed]) or "/"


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
