"""The samples of a WebDataset tar."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

from saliency_core.errors import PictureError
from saliency_core.inputs.names import PICTURES, READABLE, split_suffix, starts_like_picture
from saliency_core.inputs.padding import unpadded
from saliency_core.inputs.photos import Photo, decode_photo
from saliency_core.inputs.tar_index import Group, Member, decompress, index_tar, is_compressed
from saliency_core.io import files, urls
from saliency_core.io.batches import overlapped
from saliency_core.io.digests import digest_of_stream
from saliency_core.io.failures import failing

MAX_SAMPLE_BYTES = 1 << 30
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".webp", ".png")
"""By preference: a PNG beside a JPEG is more likely its label."""
_TEMPORARY = "a tar to the temporary folder (TMPDIR)"

ReadRange = Callable[[int, int], bytes]
"""Takes a start and a size."""


@dataclass(frozen=True)
class Sample:
    key: str
    name: str
    """The photo's member, or the key if there is none. Like the key, it is a safe relative path."""
    data: bytes
    extras: dict[str, bytes]
    """Captions, metadata and all else that shares the key, by member name."""
    problem: str | None = None
    start: int | None = None
    """Where the photo lies in the uncompressed tar."""

    def decode(self) -> Photo:
        """The photo without the white bands that img2dataset adds. Raises PictureError."""
        if self.problem:
            raise PictureError(self.problem)
        return unpadded(decode_photo(self.data), lambda: self.extras.get(f"{self.key}.json", b""))


class OpenTar(NamedTuple):
    digest: str
    groups: list[Group]
    damage: str
    compressed: bool
    copy: IO[bytes] | None
    """Of a remote or compressed tar: the plain one, in a file that vanishes when it is closed."""

    def read(self, start: int, size: int) -> bytes:
        assert self.copy
        return os.pread(self.copy.fileno(), size, start)


def open_tar(url: str, digest: str = "") -> OpenTar:
    """Read a tar once, to hash it, unless `digest` is given, and to find its members."""
    with files.open_read(url) as source:
        file, copy, whole = source, None, True
        if not urls.is_local(url):
            with _temporary() as copy:
                shutil.copyfileobj(source, copy, 8 << 20)
            file = copy
        digest = digest or digest_of_stream(file)
        try:
            if compressed := is_compressed(file):
                with _temporary() as copy:
                    whole = decompress(file, copy)
                file = copy
            groups, damage = index_tar(file)
        except PictureError as error:
            return OpenTar(digest, [], str(error), False, None)
    if not (whole or damage):
        damage = "Damaged tar: it breaks off before its checksum."
    return OpenTar(digest, groups, damage, compressed, copy)


def range_reader(url: str, groups: list[Group]) -> ReadRange:
    """Reads these groups from an uncompressed tar; with one request if they are neighbours."""
    members = [each for group in groups if not _too_large(group) for each in group.members]
    members = [member for member in members if member.size > 0]
    if urls.is_local(url) or not members:
        return partial(files.read_range, url)
    first = min(member.start for member in members)
    length = max(member.start + member.size for member in members) - first
    if length <= 2 * sum(member.size + 2048 for member in members):
        block = files.read_range(url, first, length)
        return lambda start, size: block[start - first : start - first + size]
    fetched = overlapped(lambda each: files.read_range(url, each.start, each.size), members, url)
    by_start = {member.start: data for member, data in zip(members, fetched, strict=True)}
    return lambda start, _: by_start[start]


def samples_of(group: Group, read: ReadRange) -> Iterator[Sample]:
    key, members = group.key, {member.name: member for member in group.members}
    try:
        if _too_large(group):
            raise PictureError(f"Too large: a sample can have {MAX_SAMPLE_BYTES >> 30} GiB.")
        contents = {name: _read(member, read) for name, member in members.items()}
    except PictureError as error:
        yield Sample(key, min(members, key=_rank), b"", {}, str(error))
        return
    pictures = [
        name
        for name in sorted(members, key=_rank)
        if split_suffix(name)[1] in PICTURES or starts_like_picture(contents[name])
    ]
    # In a tar of ordinary photos, `2024.01.jpg` and `2024.02.jpg` share a key by accident.
    photos = [name for name in pictures if split_suffix(name)[0] == key][:1] or pictures
    extras = {name: data for name, data in contents.items() if name not in photos}
    if not photos and f"{key}.json" in extras:
        yield Sample(key, key, b"", extras, "No picture: the sample has only its metadata.")
    stems = [split_suffix(name)[0] for name in photos]
    for name, stem in zip(photos, stems, strict=True):
        others = tuple(f"{other}." for other in stems if other != stem)
        own = {
            extra: data
            for extra, data in extras.items()
            if extra.startswith(f"{stem}.") or not extra.startswith(others)
        }
        yield Sample(stem, name, contents[name], own, start=members[name].start)


@contextmanager
def _temporary() -> Iterator[IO[bytes]]:
    with failing("write", _TEMPORARY):
        file = tempfile.TemporaryFile()  # noqa: SIM115
        yield file
        file.flush()


def _too_large(group: Group) -> bool:
    return sum(member.size for member in group.members) > MAX_SAMPLE_BYTES


def _read(member: Member, read: ReadRange) -> bytes:
    if member.size < 0:
        raise PictureError(f"Not a file: {member.name} is a device, or a link that leaves the tar.")
    return read(member.start, member.size) if member.size else b""


def _rank(name: str) -> tuple[int, bool]:
    suffix = split_suffix(name)[1]
    place = _PHOTO_SUFFIXES.index(suffix) if suffix in _PHOTO_SUFFIXES else len(_PHOTO_SUFFIXES)
    return place, suffix not in READABLE
