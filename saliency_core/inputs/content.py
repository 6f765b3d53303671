"""Telling whether a file has changed, and telling a bad input from bad storage."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, NamedTuple

from saliency_core.errors import Forbidden, MissingFile, PictureError, StorageError
from saliency_core.inputs.photos import Photo, decode_photo
from saliency_core.inputs.sources import Entry
from saliency_core.inputs.ucm2_files import read_ucm2_file
from saliency_core.io import files, urls

_DIGITS = 32
_LARGEST_PHOTO = 2 << 30
_READ_AHEAD = 4
_LARGEST_READ_AHEAD = 32 << 20


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]


def digest_of_stream(file: IO[bytes]) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()[:_DIGITS]


def digest_of_file(url: str) -> str:
    with files.open_read(url) as file:
        return digest_of_stream(file)


def sighting(entry: Entry) -> str:
    """What a listing says of a file. While it stays the same, the file is not hashed again."""
    return f"{entry.size}:{entry.stamp}" if entry.stamp else ""


@contextmanager
def reading(entry: Entry) -> Iterator[None]:
    """Blame an input for being missing or forbidden, unless its whole folder has gone too."""
    try:
        yield
    except (MissingFile, Forbidden) as error:
        folder = urls.parent(entry.url)
        if entry.stamp and not files.exists(folder):
            raise StorageError(
                f"{urls.display(folder)} was there when the run began, and is out of reach now."
            ) from None
        cause = "no such file" if isinstance(error, MissingFile) else "permission denied"
        raise PictureError(f"Cannot be opened: {cause}.") from None


class Content(NamedTuple):
    """A photo's bytes, or why there are none."""

    data: bytes = b""
    digest: str | None = None
    problem: str = ""
    ucm2: bytes | None = None

    def decode(self) -> Photo:
        if self.problem:
            raise PictureError(self.problem)
        return replace(decode_photo(self.data), ucm2=self.ucm2)


def read_photos(entries: Sequence[Entry]) -> Iterator[Content]:
    """Each entry's content, fetching the next remote ones while one is worked on.

    This is no part of the guarded work on a photo, so slow storage is never taken for a hang.
    """
    pool = ThreadPoolExecutor(_READ_AHEAD)
    fetching: dict[int, Future[Content]] = {}
    try:
        for index, entry in enumerate(entries):
            for later, ahead in enumerate(entries[index : index + _READ_AHEAD], index):
                worthwhile = not urls.is_local(ahead.url) and ahead.size <= _LARGEST_READ_AHEAD
                if worthwhile and later not in fetching:
                    fetching[later] = pool.submit(_read, ahead)
            yield fetching.pop(index).result() if index in fetching else _read(entry)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _read(entry: Entry) -> Content:
    if entry.size > _LARGEST_PHOTO:
        return Content(problem=f"Too large: a photo's file can have {_LARGEST_PHOTO >> 30} GiB.")
    # A list may name a pipe or a device. They have no size, and reading them may never end.
    empty = not entry.size and entry.stamp and urls.is_local(entry.url)
    try:
        with reading(entry):
            data = b"" if empty else files.read_bytes(entry.url)
            ucm2 = read_ucm2_file(entry.ucm2) if entry.ucm2 else None
    except PictureError as error:
        return Content(problem=str(error))
    return Content(data, digest_of(data + ucm2 if ucm2 else data), ucm2=ucm2)
