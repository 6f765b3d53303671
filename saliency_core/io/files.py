"""Reading, writing and deleting at a path or an fsspec URL.

Writes are atomic, and every failure is a `StorageError` whose message holds no credentials.
"""

import errno
import io
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from saliency_core.errors import MissingFile
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.bulk_listing import list_tree
from saliency_core.io.failures import failing
from saliency_core.io.listing import FileInfo, list_dir, local_info, remote_info
from saliency_core.io.remote import is_hub, is_s3, request, retrying
from saliency_core.io.urls import Location, basename, is_local, join, local_path, parent

_PARTIAL = re.compile(r"\.saliency-[0-9a-f]{16}\.partial")


def read_bytes(url: Location) -> bytes:
    if is_local(url):
        with failing("read", url):
            return local_path(url).read_bytes()
    # Otherwise both first ask for the size.
    single = {"max_concurrency": 1} if is_s3(url) else {"block_size": 0} if is_hub(url) else {}
    return request("read", url, lambda fs, path: fs.cat_file(path, **single))


def read_range(url: Location, start: int, size: int) -> bytes:
    if is_local(url):
        with failing("read", url), local_path(url).open("rb") as file:
            return os.pread(file.fileno(), size, start)
    span = {"start": start, "end": start + size}
    span |= {"size": start + size} if is_hub(url) else {}
    return request("read", url, lambda fs, path: fs.cat_file(path, **span))


@contextmanager
def open_read(url: Location) -> Iterator[IO[bytes]]:
    """A seekable file whose reads raise StorageError, which no parser takes for bad content."""
    if is_local(url):
        with failing("read", url):
            source = local_path(url).open("rb", buffering=0)
    else:
        options = {"block_size": 8 << 20}
        if is_hub(url) and (found := stat(url)):
            options["size"] = found.size
        source = request("read", url, lambda fs, path: fs.open(path, "rb", **options))
    with source, io.BufferedReader(_Reader(source, url), 1 << 16) as file:
        yield file


def write_bytes(url: Location, data: bytes) -> None:
    """Make or replace a file, and its folders. It appears whole or not at all."""
    if is_local(url):
        with open_write(url) as file:
            file.write(data)
    elif is_s3(url):
        request("write", url, lambda fs, path: fs.pipe_file(path, data))
    else:
        request("write", url, lambda fs, path: _upload(fs, path, io.BytesIO(data)))


def create(url: Location, data: bytes) -> bool:
    """Like `write_bytes`, unless there is a file already. On S3 this is one request."""

    def put(fs: Any, path: str) -> bool:
        try:
            fs.pipe_file(path, data, mode="create")
        except OSError as error:
            # s3fs has several ways to say that the file is there, or the condition unknown.
            if error.errno not in (errno.EEXIST, errno.EINVAL, errno.ENOSYS, None):
                raise
            return False
        return True

    if is_s3(url) and request("write", url, put):
        return True
    if exists(url):
        return False
    write_bytes(url, data)
    return True


@contextmanager
def open_write(url: Location) -> Iterator[IO[bytes]]:
    """Like `write_bytes`, for large files. An exception in the block leaves nothing."""
    if not is_local(url):
        with failing("write", url), SpooledTemporaryFile(32 << 20) as spool:
            yield spool
            request("write", url, lambda fs, path: _upload(fs, path, spool))
        return
    path = local_path(url)
    partial = path.with_name(partial_name())
    with failing("write", url):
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
            with failing("read", url):
                path = local_path(url)
                return local_info(path.name, str(path), path.stat())
        # Hugging Face gives a file's hash only when asked.
        more = {"expand_info": True, "refresh": True} if is_hub(url) else {}
        found = request("read", url, lambda fs, path: fs.info(path, **more))
    except MissingFile:
        return None
    return remote_info(basename(url), os.fspath(url), found)


def exists(url: Location) -> bool:
    return stat(url) is not None


def is_dir(url: Location) -> bool:
    found = stat(url)
    return found is not None and found.is_dir


def remove(url: Location) -> None:
    """Delete a file, if it is there."""
    with suppress(MissingFile):
        if is_local(url):
            with failing("delete", url):
                local_path(url).unlink()
        else:
            request("delete", url, lambda fs, path: fs.rm_file(path))


def remove_all(doomed: Iterable[str]) -> None:
    """Delete files of one storage, in order; on S3, a thousand a request."""
    for batch in batched(doomed, 1000):
        if is_s3(batch[0]):
            _remove_keys(batch)
        else:
            list(overlapped(remove, batch, batch[0]))


def remove_empty(folder: str, up_to: str) -> None:
    """Delete a local folder and its parents below `up_to`, for as long as they are empty."""
    with suppress(OSError):
        while is_local(folder) and folder.startswith(join(up_to, "")):
            local_path(folder).rmdir()
            folder = parent(folder)


def remove_tree(folder: Location) -> None:
    """Delete a folder and all that it holds, if it is there."""
    if not is_local(folder):
        remove_all(found.url for found in list_tree(folder))
        return
    with suppress(MissingFile), failing("delete", folder):
        shutil.rmtree(local_path(folder))


def _remove_keys(batch: list[str]) -> None:
    def delete(fs: Any, path: str) -> None:
        keys = [{"Key": url.split("/", 3)[3]} for url in batch]
        wanted = {"Bucket": path.partition("/")[0], "Delete": {"Objects": keys, "Quiet": True}}
        for error in fs.call_s3("delete_objects", **wanted).get("Errors", ()):
            raise OSError(error.get("Message"))

    request("delete", batch[0], delete)


def _upload(fs: Any, path: str, source: IO[bytes]) -> None:
    from fsspec import AbstractFileSystem

    source.seek(0)
    # Object stores show an upload only once it is whole, and have neither folders nor renaming.
    direct = fs.async_impl or type(fs).mv is AbstractFileSystem.mv
    folder = path.rpartition("/")[0]
    target = path if direct else f"{folder}/{partial_name()}"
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


def partial_name() -> str:
    return f".saliency-{secrets.token_hex(8)}.partial"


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
        with failing("read", self._url):
            return self._source.readinto(buffer)
