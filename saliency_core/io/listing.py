"""What a folder holds. Names are never read as patterns."""

import errno
import os
import stat as modes
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

from saliency_core.errors import Forbidden, MissingFile
from saliency_core.io.batches import batched
from saliency_core.io.failures import failing
from saliency_core.io.remote import filesystem, is_hub, is_s3, request
from saliency_core.io.urls import Location, absolute, is_local, join

_SORTED_TOGETHER = 100_000
_STAMPS = ("ETag", "etag", "generation", "blob_id", "LastModified", "Last-Modified", "mtime")
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)


class FileInfo(NamedTuple):
    name: str
    """Relative to the folder that was listed, with forward slashes."""
    url: str
    size: int
    stamp: str
    """The tag or time of change; empty where the storage gives neither."""
    is_dir: bool = False
    unreachable: bool = False
    """A broken link, or a folder that may not be listed. What it holds is unknown."""


def list_dir(folder: Location) -> list[FileInfo]:
    """The files and folders in a folder, by name; none if it is missing. Links are followed."""
    return list(children(absolute(folder)))


def walk(folder: Location, enter: Callable[[FileInfo], bool] | None = None) -> Iterator[FileInfo]:
    """Every file below a folder, lazily."""

    def below(url: str, prefix: str, ancestors: frozenset[str]) -> Iterator[FileInfo]:
        real = os.path.realpath(url) if is_local(url) else url
        if real in ancestors:  # a link that loops
            return
        for found in children(url, prefix):
            if not found.is_dir:
                yield found
            elif enter is None or enter(found):
                try:
                    yield from below(found.url, found.name + "/", ancestors | {real})
                except Forbidden:
                    yield FileInfo(found.name, found.url, 0, "", unreachable=True)

    return below(absolute(folder), "", frozenset())


def children(folder: str, prefix: str = "") -> Iterator[FileInfo]:
    """What `list_dir` gives, lazily, with `prefix` before each name."""
    with suppress(MissingFile):
        if is_local(folder):
            yield from _local_children(folder, prefix)
        elif is_s3(folder):
            for page in s3_pages(folder, Delimiter="/"):
                yield from (found._replace(name=prefix + found.name) for found in page)
        else:
            root = filesystem(folder)[1].rstrip("/")
            fresh = {"refresh": True} if is_hub(folder) else {}
            listed = request("list", folder, lambda fs, path: fs.ls(path, detail=True, **fresh))
            for found in sorted(listed, key=lambda found: found["name"]):
                if (path := found["name"].rstrip("/")) != root:
                    name = path.rpartition("/")[2]
                    yield remote_info(prefix + name, join(folder, name), found)


def s3_pages(folder: str, after: str = "", **query: str) -> Iterator[list[FileInfo]]:
    """Page by page: fsspec's listing of a million keys would take gigabytes."""
    start = join(folder, "")
    bucket, _, prefix = start.partition("://")[2].partition("/")
    query |= {"Bucket": bucket, "Prefix": prefix} | (
        {"StartAfter": prefix + after} if after else {}
    )
    with suppress(MissingFile):
        while True:
            page = request(
                "list", folder, lambda fs, _: fs.call_s3("list_objects_v2", **query, **fs.req_kw)
            )
            listed = {
                each["Prefix"]: {"type": "directory"} for each in page.get("CommonPrefixes", [])
            }
            for each in page.get("Contents", []):
                if not each["Key"].endswith("/"):  # some tools mark folders with an empty object
                    listed[each["Key"]] = {**each, "size": each["Size"], "type": "file"}
            named = ((key[len(prefix) :].removesuffix("/"), listed[key]) for key in sorted(listed))
            yield [remote_info(name, start + name, found) for name, found in named if name]
            if f"{prefix}/" in listed:  # a folder without a name, from a doubled slash
                for keys in s3_pages(f"{start}/"):
                    yield [found._replace(name=f"/{found.name}") for found in keys]
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]


def local_info(name: str, url: str, found: os.stat_result) -> FileInfo:
    # Tools restore a file's time of modification, but cannot set its inode's time of change.
    stamp = f"{found.st_mtime_ns}-{found.st_ctime_ns}"
    return FileInfo(name, url, found.st_size, stamp, modes.S_ISDIR(found.st_mode))


def remote_info(name: str, url: str, found: dict[str, Any]) -> FileInfo:
    stamp = next((str(found[key]).strip('"') for key in _STAMPS if found.get(key)), "")
    return FileInfo(name, url, found.get("size") or 0, stamp, found["type"] == "directory")


def _local_children(folder: str, prefix: str) -> Iterator[FileInfo]:
    with failing("list", folder), os.scandir(folder) as entries:
        for batch in batched(entries, _SORTED_TOGETHER):
            for entry in sorted(batch, key=attrgetter("name")):
                try:
                    found = entry.stat()
                except OSError as error:
                    if error.errno not in _OUT_OF_REACH:
                        raise
                    if entry.is_symlink() or error.errno != errno.ENOENT:  # else just deleted
                        yield FileInfo(prefix + entry.name, entry.path, 0, "", unreachable=True)
                    continue
                if modes.S_ISREG(found.st_mode) or modes.S_ISDIR(found.st_mode):  # not a pipe
                    yield local_info(prefix + entry.name, entry.path, found)
