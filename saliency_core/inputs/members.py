"""URLs for pictures that lie inside a file, such as `a.tar#!bytes=512,4000`, and reading them."""

import io
import os
import re
import tempfile
import threading
from array import array
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Literal

from saliency_core.errors import Forbidden, PictureError, SaliencyError
from saliency_core.io import files, urls
from saliency_core.io.failures import failing

if TYPE_CHECKING:
    from saliency_core.inputs.tars import OpenTar

Kind = Literal["bytes", "unpacked", "cell", "inline"]
"""A span of a file; one of a compressed tar; a Parquet cell; text that the URL itself holds."""

_MEMBER = re.compile(r"#!(bytes|unpacked|cell|inline)=")
_UNPACKING = threading.Lock()


def member_url(file: str, kind: Kind, *place: object) -> str:
    return f"{file}#!{kind}={','.join(map(str, place))}"


def file_of(url: str) -> str:
    """The file that is, or holds, the picture at a URL."""
    return _MEMBER.split(url, 1)[0]


def require_visible(*some: str) -> None:
    """For a worker to say that it can reach none of these files, which the driver has listed."""
    for url in some:
        with suppress(Forbidden):
            if files.exists(file_of(url)):
                return
    if some:
        raise SaliencyError(f"It cannot see {urls.display(file_of(some[0]))}.")


def read_picture(url: str) -> bytes:
    """The bytes of a photo, map or mask, wherever it lies. Neighbours are quickest to read."""
    file, *member = _MEMBER.split(url, 1)
    match member:
        case ["inline", text]:
            return text.encode()
        case ["bytes", place]:
            return files.read_range(file, *map(int, place.split(",")))
        case ["unpacked", place]:
            version, start, size = place.split(",")
            with _UNPACKING:
                tar = _unpacked(file, version)
            return tar.read(int(start), int(size))
        case ["cell", place]:
            version, group, row, column = place.split(",", 3)
            with _UNPACKING:
                copy, ends = _column(file, version, int(group), column)
            first, last = ends[int(row)], ends[int(row) + 1]
            return os.pread(copy.fileno(), last - first, first)
    return files.read_bytes(url)


def open_stored(url: str) -> AbstractContextManager[IO[bytes]]:
    """Like `read_picture`, for those who need only a header."""
    return files.open_read(url) if file_of(url) == url else io.BytesIO(read_picture(url))


# The version is part of each key, since a worker may outlive the file that was at a URL.
@lru_cache(maxsize=4)
def _unpacked(file: str, version: str) -> "OpenTar":
    from saliency_core.inputs.tars import open_tar

    tar = open_tar(file, version)
    if not tar.copy:
        raise PictureError(tar.damage or f"{urls.display(file)} changed during the run.")
    return tar._replace(groups=[])


@lru_cache(maxsize=16)
def _column(file: str, version: str, group: int, column: str) -> tuple[IO[bytes], array]:
    """A row group's pictures, on disk since they may be gigabytes, and where each ends."""
    from saliency_core.inputs.parquet_pictures import ParquetPictures

    ends = array("q", [0])
    with files.open_read(file) as source, failing("write", "to the temporary folder (TMPDIR)"):
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        for picture in ParquetPictures(source, column).pictures(group, column):
            ends.append(ends[-1] + copy.write(picture.read(file)))
        copy.flush()
    return copy, ends
