"""The one way to reach a path or an fsspec URL.

Writes are atomic, remote calls are retried through a short outage, and every failure is a
`StorageError` whose message holds no credentials. Names are never read as patterns.
"""

import errno
import io
import os
import re
import secrets
import shutil
import stat as modes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple, TypeVar

from saliency_core.errors import SaliencyError, UsageError

Location = str | os.PathLike[str]
T = TypeVar("T")

_PARTIAL = re.compile(r"\.saliency-[0-9a-f]{16}\.partial")
_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]+://")
_CHAIN = re.compile(r"(?=::[a-zA-Z][\w+.-]+://)")
_USER = re.compile(r"(?<=://)(?:[^\s/:@]*:\S*|[^\s/]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")
_SECRET_NAME = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|API_KEY")
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class StorageError(SaliencyError):
    """A disk or a server failed. It says nothing about the file's content."""


class MissingFile(StorageError):
    """The storage answered, and has no such file."""


class Forbidden(StorageError):
    """The storage answered, and refused."""


class FileInfo(NamedTuple):
    name: str
    """Relative to the folder that was listed, with forward slashes."""
    url: str
    size: int
    stamp: str
    """The tag or time of change; empty where the storage gives neither."""
    is_dir: bool = False


def is_local(url: Location) -> bool:
    text = os.fspath(url)
    return text.startswith("file://") or not _URL.match(text)


def absolute(url: Location) -> str:
    """A spelling that means the same in a process with another working folder."""
    text = os.fspath(url)
    if is_local(text):
        return os.path.abspath(Path(text.removeprefix("file://")).expanduser())  # noqa: PTH100
    return text if text.endswith("://") else text.rstrip("/")


def join(folder: Location, *names: str) -> str:
    first, *chained = _CHAIN.split(os.fspath(folder))
    return "/".join([first.removesuffix("/"), *names]) + "".join(chained)


def parent(url: Location) -> str:
    first, *chained = _CHAIN.split(absolute(url))
    return (first.rpartition("/")[0] or "/") + "".join(chained)


def basename(url: Location) -> str:
    return _CHAIN.split(display(absolute(url)))[0].rpartition("/")[2]


def display(text: Location) -> str:
    """A URL, or a message that may quote one, without passwords, signatures and keys."""
    text = os.fspath(text)
    return _QUERY.sub(r"\1", _USER.sub("", text)) if "://" in text else text


def describe(error: BaseException) -> str:
    """The cause of an error, fit for a log or a report."""
    cause = display(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            cause = cause.replace(value, "***")
    return " ".join(cause.split()).rstrip(".")


def read_bytes(url: Location) -> bytes:
    if is_local(url):
        with _failing("read", url):
            return _path(url).read_bytes()
    return _remote("read", url, lambda fs, path: fs.cat_file(path))


@contextmanager
def open_read(url: Location) -> Iterator[IO[bytes]]:
    """A seekable file whose reads raise StorageError, which no parser takes for bad content."""
    if is_local(url):
        with _failing("read", url):
            source = _path(url).open("rb", buffering=0)
    else:
        source = _remote("read", url, lambda fs, path: fs.open(path, "rb", block_size=8 << 20))
    with source, io.BufferedReader(_Reader(source, url), 1 << 16) as file:
        yield file


def write_bytes(url: Location, data: bytes) -> None:
    """Make or replace a file, and its folders. It appears whole or not at all."""
    if is_local(url):
        with open_write(url) as file:
            file.write(data)
    else:
        _remote("write", url, lambda fs, path: _upload(fs, path, io.BytesIO(data)))


@contextmanager
def open_write(url: Location) -> Iterator[IO[bytes]]:
    """Like `write_bytes`, for large files. An exception in the block leaves nothing."""
    if not is_local(url):
        with _failing("write", url), SpooledTemporaryFile(32 << 20) as spool:
            yield spool
            _remote("write", url, lambda fs, path: _upload(fs, path, spool))
        return
    path = _path(url)
    partial = path.with_name(_partial_name())
    with _failing("write", url):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def is_partial(name: str) -> bool:
    """Whether a file name is one that a writer killed in mid-write leaves."""
    return bool(_PARTIAL.fullmatch(name))


def remove_partials(folder: Location) -> None:
    for found in list_dir(folder):
        if is_partial(found.name):
            remove(found.url)


def stat(url: Location) -> FileInfo | None:
    try:
        if is_local(url):
            with _failing("read", url):
                path = _path(url)
                return _local_info(path.name, str(path), path.stat())
        found = _remote("read", url, lambda fs, path: fs.info(path))
    except MissingFile:
        return None
    return _remote_info(basename(url), os.fspath(url), found)


def exists(url: Location) -> bool:
    return stat(url) is not None


def is_dir(url: Location) -> bool:
    found = stat(url)
    return found is not None and found.is_dir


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


def remove(url: Location) -> None:
    """Delete a file, if it is there."""
    with suppress(MissingFile):
        if is_local(url):
            with _failing("delete", url):
                _path(url).unlink()
        else:
            _remote("delete", url, lambda fs, path: fs.rm_file(path))


def remove_empty(folder: str, up_to: str) -> None:
    """Delete a local folder and its parents below `up_to`, for as long as they are empty."""
    with suppress(OSError):
        while is_local(folder) and folder.startswith(join(up_to, "")):
            _path(folder).rmdir()
            folder = parent(folder)


def remove_tree(folder: Location) -> None:
    """Delete a folder and all that it holds, if it is there."""
    if not is_local(folder):
        for found in list_tree(folder):
            remove(found.url)
        return
    with suppress(MissingFile), _failing("delete", folder):
        shutil.rmtree(_path(folder))


def filesystem(url: Location) -> tuple[Any, str]:
    """The fsspec file system of a URL, with no cache of listings, and the path within it."""
    text = os.fspath(url)
    if _CHAIN.search(text):
        return _connect(text, os.getpid())
    fs = _connect("/".join(text.split("/")[:3]) if "://" in text else "/", os.getpid())[0]
    return fs, fs._strip_protocol(text)


def retrying(verb: str, url: Location, call: Callable[[], T]) -> T:
    """Make a call to a server, again and again while it is down, up to a limit."""
    deadline = time.monotonic() + float(os.environ.get("SALIENCY_RETRY_SECONDS", "30"))
    pause = 0.25
    while True:
        try:
            return call()
        except SaliencyError:
            raise
        except Exception as error:  # each storage library has its own kinds
            if _is_final(error) or time.monotonic() + pause > deadline:
                raise _failure(verb, url, error) from None
        time.sleep(pause)
        pause = min(2 * pause, 4)


@lru_cache(maxsize=64)
def _connect(root: str, process: int) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.url_to_fs(root, use_listings_cache=False, skip_instance_cache=True)
    except (ImportError, ValueError) as error:
        raise UsageError(f"Cannot open {display(root)}: {describe(error)}.") from None
    except Exception as error:
        raise _failure("open", root, error) from None


def _remote(verb: str, url: Location, call: Callable[[Any, str], T]) -> T:
    fs, path = filesystem(url)
    return retrying(verb, url, lambda: call(fs, path))


def _upload(fs: Any, path: str, source: IO[bytes]) -> None:
    from fsspec import AbstractFileSystem

    source.seek(0)
    # Object stores show an upload only once it is whole, and have neither folders nor renaming.
    direct = fs.async_impl or type(fs).mv is AbstractFileSystem.mv
    folder = path.rpartition("/")[0]
    target = path if direct else f"{folder}/{_partial_name()}"
    if not direct:
        fs.makedirs(folder, exist_ok=True)
    file = fs.open(target, "wb")
    try:
        shutil.copyfileobj(source, file, 8 << 20)
    except BaseException:
        file.closed = True  # closing would publish the part written so far
        raise
    file.close()
    if not direct:
        fs.mv(target, path)


def _is_final(error: Exception) -> bool:
    return (
        _is_absent(error)
        or isinstance(error, (PermissionError, FileExistsError, NotImplementedError))
        or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(error, "status", None) in (401, 403)
        or "Credential" in type(error).__name__
    )


def _failure(verb: str, url: Location, error: Exception) -> StorageError:
    start = f"Cannot {verb} {display(url)}"
    if verb == "read" and getattr(error, "errno", None) in (errno.ELOOP, errno.ENAMETOOLONG):
        return MissingFile(f"{start}: {describe(error)}.")
    if _is_absent(error) and verb != "write":
        return MissingFile(f"{start}: there is no such file.")
    refused = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
    cause = error.__cause__ if isinstance(error, _ABSENT) and error.__cause__ else error
    return (Forbidden if refused else StorageError)(f"{start}: {describe(cause)}.")


def _is_absent(error: Exception) -> bool:
    # The HTTP file system reports a server that is down or busy as a file that is missing.
    cause = error.__cause__
    from_http = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    status = getattr(cause, "status", 500)
    return isinstance(error, _ABSENT) and not (from_http and (status >= 500 or status == 429))


@contextmanager
def _failing(verb: str, url: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _failure(verb, url, error) from None


def _path(url: Location) -> Path:
    return Path(os.fspath(url).removeprefix("file://")).expanduser()


def _partial_name() -> str:
    return f".saliency-{secrets.token_hex(8)}.partial"


def _children(folder: str) -> Iterator[FileInfo]:
    with suppress(MissingFile):
        if is_local(folder):
            with _failing("list", folder):
                names = sorted(os.listdir(folder))  # noqa: PTH208
            yield from filter(None, (_local_child(folder, name) for name in names))
        elif _is_s3(folder):
            yield from _s3_keys(folder, delimiter="/")
        else:
            root = filesystem(folder)[1].rstrip("/")
            listed = _remote("list", folder, lambda fs, path: fs.ls(path, detail=True))
            for found in sorted(listed, key=lambda found: found["name"]):
                if (path := found["name"].rstrip("/")) != root:
                    name = path.rpartition("/")[2]
                    yield _remote_info(name, join(folder, name), found)


def _is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def _s3_keys(folder: str, delimiter: str) -> Iterator[FileInfo]:
    """Page by page: fsspec's listing of a million keys would take gigabytes."""
    bucket, _, prefix = join(folder, "").partition("://")[2].partition("/")
    request = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter}
    with suppress(MissingFile):
        while True:
            page = _remote("list", folder, lambda fs, _: fs.call_s3("list_objects_v2", **request))
            listed = {
                each["Prefix"]: {"type": "directory"} for each in page.get("CommonPrefixes", [])
            }
            for each in page.get("Contents", []):
                if not each["Key"].endswith("/"):  # some tools mark folders with an empty object
                    listed[each["Key"]] = {**each, "size": each["Size"], "type": "file"}
            for key, found in sorted(listed.items()):
                if name := key.removeprefix(prefix).removesuffix("/"):
                    yield _remote_info(name, join(folder, name), found)
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]


def _local_child(folder: str, name: str) -> FileInfo | None:
    url = f"{folder.removesuffix('/')}/{name}"
    try:
        with _failing("read", url):
            found = os.stat(url)  # noqa: PTH116
    except (MissingFile, Forbidden):  # such as a broken link: reading it will say so
        return FileInfo(name, url, 0, "")
    if modes.S_ISREG(found.st_mode) or modes.S_ISDIR(found.st_mode):  # a pipe would never end
        return _local_info(name, url, found)
    return None


def _local_info(name: str, url: str, found: os.stat_result) -> FileInfo:
    # Tools restore a file's time of modification, but cannot set its inode's time of change.
    stamp = f"{found.st_mtime_ns}-{found.st_ctime_ns}"
    return FileInfo(name, url, found.st_size, stamp, modes.S_ISDIR(found.st_mode))


def _remote_info(name: str, url: str, found: dict[str, Any]) -> FileInfo:
    keys = ("ETag", "etag", "generation", "LastModified", "Last-Modified", "mtime")
    stamp = next((str(found[key]).strip('"') for key in keys if found.get(key)), "")
    return FileInfo(name, url, found.get("size") or 0, stamp, found["type"] == "directory")


class _Reader(io.RawIOBase):
    def __init__(self, source: Any, url: Location) -> None:
        self._source, self._url, self._local = source, url, is_local(url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._source.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if not self._local:
            return retrying("read", self._url, lambda: self._source.readinto(buffer))
        with _failing("read", self._url):
            return self._source.readinto(buffer)
