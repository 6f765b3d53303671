"""The samples of a WebDataset tar, read in place."""

import json
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.names import (
    PICTURES,
    READABLE,
    contained,
    is_system_file,
    split_suffix,
    starts_like_picture,
)
from saliency_core.inputs.photos import Padding, Photo, decode_photo

MAX_SAMPLE_BYTES = 1 << 30
_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error)
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".webp", ".png")
"""By preference: a PNG beside a JPEG is more likely its label."""
_JPEG_BLOCK = 16

_Group = dict[str, tarfile.TarInfo]


@dataclass(frozen=True)
class Sample:
    key: str
    name: str
    """The photo's member, or the key if there is none. Like the key, it is a safe relative path."""
    data: bytes
    extras: dict[str, bytes]
    """Captions, metadata and all else that shares the key, by member name."""
    problem: str | None = None

    def decode(self) -> Photo:
        """The photo without the white bands that img2dataset adds. Raises PictureError."""
        if self.problem:
            raise PictureError(self.problem)
        photo = decode_photo(self.data)
        original = _original_size(self.extras.get(f"{self.key}.json", b""))
        return _unpadded(photo, *original) if original else photo


def read_samples(file: IO[bytes]) -> Iterator[Sample]:
    """Every sample of a seekable tar. If it is damaged, the whole ones and then PictureError."""
    try:
        with tarfile.open(fileobj=file, mode="r:*") as tar:
            groups, damage = _index(tar)
            count = 0
            for key, group in groups:
                for sample in _samples(tar, key, group):
                    count += 1
                    yield sample
    except _DAMAGE:
        raise PictureError("Damaged tar: it is empty, cut short, or no tar at all.") from None
    if damage:
        raise PictureError(f"Damaged tar: it breaks off after {count} whole samples.")
    if not count:
        raise PictureError("No picture: the tar holds none.")


def _index(tar: tarfile.TarFile) -> tuple[list[tuple[str, _Group]], bool]:
    """Members by key. `tar -c` stores a folder in any order, so they need not be neighbours."""
    groups: list[tuple[str, _Group]] = []
    newest: dict[str, _Group] = {}
    last: _Group | None = None
    try:
        for member in tar:
            name = contained(member.name.replace("\\", "/"))
            if member.isdir() or is_system_file(name):
                continue
            folder, slash, base = name.rpartition("/")
            key = folder + slash + base[0] + base[1:].partition(".")[0]
            if key not in newest or name in newest[key]:
                newest[key] = {}
                groups.append((key, newest[key]))
            last = newest[key]
            last[name] = member
        # tarfile takes a missing or garbled header for the end of the archive.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(2 * tarfile.BLOCKSIZE) == bytes(2 * tarfile.BLOCKSIZE):
            return groups, False
    except _DAMAGE:
        pass
    return [(key, group) for key, group in groups if group is not last], True


def _samples(tar: tarfile.TarFile, key: str, group: _Group) -> Iterator[Sample]:
    try:
        contents = _read(tar, group)
    except PictureError as error:
        yield Sample(key, min(group, key=_rank), b"", {}, str(error))
        return
    pictures = [
        name
        for name in sorted(group, key=_rank)
        if split_suffix(name)[1] in PICTURES or starts_like_picture(contents[name])
    ]
    # In a tar of ordinary photos, `2024.01.jpg` and `2024.02.jpg` share a key by accident.
    photos = [name for name in pictures if split_suffix(name)[0] == key][:1] or pictures
    extras = {name: data for name, data in contents.items() if name not in photos}
    if not photos and f"{key}.json" in extras:
        yield Sample(key, key, b"", extras, "No picture: the sample has only its metadata.")
    for name in photos:
        stem = split_suffix(name)[0]
        own = {extra: data for extra, data in extras.items() if extra.startswith(f"{stem}.")}
        yield Sample(stem, name, contents[name], extras if len(photos) == 1 else own)


def _rank(name: str) -> tuple[int, bool]:
    suffix = split_suffix(name)[1]
    place = _PHOTO_SUFFIXES.index(suffix) if suffix in _PHOTO_SUFFIXES else len(_PHOTO_SUFFIXES)
    return place, suffix not in READABLE


def _read(tar: tarfile.TarFile, group: _Group) -> dict[str, bytes]:
    if sum(member.size for member in group.values()) > MAX_SAMPLE_BYTES:
        raise PictureError(f"Too large: a sample can have {MAX_SAMPLE_BYTES >> 30} GiB.")
    contents = {}
    for name, member in group.items():
        try:
            file = tar.extractfile(member)  # This follows links within the tar only.
        except (KeyError, RecursionError):
            file = None
        if file is None:
            raise PictureError(f"Not a file: {name} is a device, or a link that leaves the tar.")
        contents[name] = file.read()
    return contents


def _original_size(metadata: bytes) -> tuple[int, int] | None:
    try:
        fields = json.loads(metadata)
        width, height = int(fields["original_width"]), int(fields["original_height"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
    return (width, height) if width > 0 and height > 0 else None


def _unpadded(photo: Photo, original_width: int, original_height: int) -> Photo:
    side = len(photo.pixels)
    if photo.pixels.shape[1] != side or photo.alpha is not None:
        return photo
    longer = max(original_width, original_height)
    width, height = (
        max(1, round(side * size / longer)) for size in (original_width, original_height)
    )
    left, top = (side - width) // 2, (side - height) // 2
    across = photo.pixels if width == side else photo.pixels.swapaxes(0, 1)
    start, length = left + top, min(width, height)
    # Cropped and stretched samples are square too, and their metadata looks the same.
    if not (_is_white(across[:start][::-1]) and _is_white(across[start + length :])):
        return photo
    pixels = np.ascontiguousarray(photo.pixels[top : top + height, left : left + width])
    padding = Padding(left, top, side - width - left, side - height - top)
    return replace(photo, pixels=pixels, padding=padding)


def _is_white(band: np.ndarray) -> bool:
    """Rows go outwards from the picture, whose colours JPEG smears into the first few."""
    near, far = band[:_JPEG_BLOCK], band[_JPEG_BLOCK:]
    return bool((not near.size or near.max(axis=2).mean() >= 240) and (far >= 248).all())
