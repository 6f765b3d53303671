"""What a folder holds. Names are never read as patterns."""

import os
import stat as modes
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from saliency_core.errors import Forbidden, MissingFile
from saliency_core.io.failures import failing
from saliency_core.io.remote import filesystem, request
from saliency_core.io.urls import (
    Location,
    absolute,
    is_local,
    join,
)


class FileInfo(NamedTuple):
    name: str
    """Relative to the folder that was listed, with forward slashes."""
    url: str
    size: int
    stamp: str
    """The tag or time of change; empty where the storage gives neither."""
    is_dir: bool = False


def list_dir(folder: Location) -> list[FileInfo]:
    """The files and folders in a folder, by name; none if it is missing. Links are followed."""
    return list(_children(absolute(folder)))


def list_tree(folder: Location) -> Iterator[FileInfo]:
    """The files of `walk`, in any order, with far fewer requests on S3."""
    folder = absolute(folder)
    return _s3_keys(folder, delimiter="") if _is_s3(folder) else walk(folder)


def walk(folder: Location, enter: Callable[[FileInfo], bool] | None = None) -> Iterator[FileInfo]:
    """Every file below a folder, lazily and in a fixed order."""

    def below(url: str, prefix: str, ancestors: frozenset[str]) -> Iterator[FileInfo]:
        real = os.path.realpath(url) if is_local(url) else url
        if real in ancestors:  # a link that loops
            return
        for found in _children(url):
            found = found._replace(name=prefix + found.name) if prefix else found
            if not found.is_dir:
                yield found
            elif enter is None or enter(found):
                yield from below(found.url, found.name + "/", ancestors | {real})

    return below(absolute(folder), "", frozenset())


def local_info(name: str, url: str, found: os.stat_result) -> FileInfo:
    # Tools restore a file's time of modification, but cannot set its inode's time of change.
    stamp = f"{found.st_mtime_ns}-{found.st_ctime_ns}"
    return FileInfo(name, url, found.st_size, stamp, modes.S_ISDIR(found.st_mode))


def remote_info(name: str, url: str, found: dict[str, Any]) -> FileInfo:
    keys = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime")
    stamp = next((str(found[key]).strip('"') for key in keys if found.get(key)), "")
    return FileInfo(name, url, found.get("size") or 0, stamp, found["type"] == "directory")


def _children(folder: str) -> Iterator[FileInfo]:
    with suppress(MissingFile):
        if is_local(folder):
            with failing("list", folder):
                names = sorted(os.listdir(folder))  # noqa: PTH208
            yield from filter(None, (_local_child(folder, name) for name in names))
        elif _is_s3(folder):
            yield from _s3_keys(folder, delimiter="/")
        else:
            root = filesystem(folder)[1].rstrip("/")
            listed = request("list", folder, lambda fs, path: fs.ls(path, detail=True))
            for found in sorted(listed, key=lambda found: found["name"]):
                if (path := found["name"].rstrip("/")) != root:
                    name = path.rpartition("/")[2]
                    yield remote_info(name, join(folder, name), found)


def _is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def _s3_keys(folder: str, delimiter: str) -> Iterator[FileInfo]:
    """Page by page: fsspec's listing of a million keys would take gigabytes."""
    bucket, _, prefix = join(folder, "").partition("://")[2].partition("/")
    query = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter}
    with suppress(MissingFile):
        while True:
            page = request("list", folder, lambda fs, _: fs.call_s3("list_objects_v2", **query))
            listed = {
                each["Prefix"]: {"type": "directory"} for each in page.get("CommonPrefixes", [])
            }
            for each in page.get("Contents", []):
                if not each["Key"].endswith("/"):  # some tools mark folders with an empty object
                    listed[each["Key"]] = {**each, "size": each["Size"], "type": "file"}
            for key, found in sorted(listed.items()):
                if name := key.removeprefix(prefix).removesuffix("/"):
                    yield remote_info(name, join(folder, name), found)
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]


def _local_child(folder: str, name: str) -> FileInfo | None:
    url = f"{folder.removesuffix('/')}/{name}"
    try:
        with failing("read", url):
            found = os.stat(url)  # noqa: PTH116
    except (MissingFile, Forbidden):  # such as a broken link: reading it will say so
        return FileInfo(name, url, 0, "")
    if modes.S_ISREG(found.st_mode) or modes.S_ISDIR(found.st_mode):  # a pipe would never end
        return local_info(name, url, found)
    return None
