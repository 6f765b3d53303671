"""Telling whether a file has changed, and telling a bad input from bad storage."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from saliency_core.errors import Forbidden, MissingFile, PictureError, StorageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.members import file_of, read_picture
from saliency_core.inputs.photos import Photo, decode_photo
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.io.refusals import note_read, require_access

_LARGEST_PHOTO = 2 << 30
_LARGEST_COMPANION = 1 << 30
_READ_AHEAD = 4
_LARGEST_READ_AHEAD = 32 << 20


@contextmanager
def reading(entry: Entry, others: Sequence[str] = ()) -> Iterator[None]:
    """Blame an input for being missing or forbidden, unless all around it are too.

    `others` are the URLs of some more files of its corpus.
    """
    try:
        yield
        note_read(file_of(entry.url))
    except (MissingFile, Forbidden) as error:
        if isinstance(error, Forbidden):
            require_access(file_of(entry.url), others, error)
        if entry.stamp and not entry.url.startswith("http"):
            folder = urls.parent(file_of(entry.url))
            with suppress(Forbidden):  # a reader need not be allowed to list
                if not files.exists(folder):
                    raise StorageError(
                        f"{urls.display(folder)} was there when the run began, "
                        "and is out of reach now."
                    ) from None
        cause = "no such file" if isinstance(error, MissingFile) else "permission denied"
        raise PictureError(f"Cannot be opened: {cause}.") from None


class Content(NamedTuple):
    """A photo's bytes, or why there are none."""

    data: bytes = b""
    digest: str | None = None
    problem: str = ""
    companion: bytes | None = None

    def decode(self) -> Photo:
        if self.problem:
            raise PictureError(self.problem)
        return decode_photo(self.data)


def read_photos(entries: Sequence[Entry], others: Sequence[str] = ()) -> Iterator[Content]:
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
                    fetching[later] = pool.submit(_read, ahead, others)
            yield fetching.pop(index).result() if index in fetching else _read(entry, others)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_companion(url: str) -> bytes:
    found = files.stat(url)
    if found is None or found.is_dir:
        raise PictureError(f"No contours: there is no file at {urls.display(url)}.")
    if found.size > _LARGEST_COMPANION:
        raise PictureError(
            f"Too large: a file of contours can have {_LARGEST_COMPANION >> 30} GiB."
        )
    return files.read_bytes(url) if found.size else b""


def _read(entry: Entry, others: Sequence[str]) -> Content:
    if entry.problem:
        return Content(problem=entry.problem)
    if entry.size > _LARGEST_PHOTO:
        return Content(problem=f"Too large: a photo's file can have {_LARGEST_PHOTO >> 30} GiB.")
    # A list may name a pipe or a device. They have no size, and reading them may never end.
    empty = not entry.size and entry.stamp and urls.is_local(entry.url)
    try:
        with reading(entry, others):
            data = b"" if empty else read_picture(entry.url)
            companion = read_companion(entry.companion) if entry.companion else None
    except PictureError as error:
        return Content(problem=str(error))
    return Content(data, digest_of(data + (companion or b"")), companion=companion)
