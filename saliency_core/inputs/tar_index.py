"""Where the members of a tar lie, and whether any are lost."""

import bz2
import gzip
import lzma
import posixpath
import shutil
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from saliency_core.errors import PictureError
from saliency_core.inputs.names import contained, is_system_file

_END_MARK = 2 * tarfile.BLOCKSIZE
_MOST_LINKS = 8
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class Member(NamedTuple):
    name: str
    """A safe relative path."""
    start: int
    size: int
    """-1 for a device, or a link that leaves the tar."""


class Group(NamedTuple):
    """The members that share their name up to its first dot."""

    key: str
    members: list[Member]


class TarIndex(NamedTuple):
    groups: list[Group]
    damage: str


def is_compressed(file: IO[bytes]) -> bool:
    return _opener(file) is not None


def decompress(source: IO[bytes], target: IO[bytes]) -> bool:
    """False if the source breaks off. What came before that is in the target."""
    opener = _opener(source)
    assert opener
    try:
        with opener(source) as plain:
            shutil.copyfileobj(plain, target, 1 << 16)
    except EOFError:
        return False
    except (zlib.error, lzma.LZMAError, OSError) as error:
        if getattr(error, "errno", None):  # the disk's, not the content's
            raise
        raise PictureError(
            "Damaged tar: its compressed data fails its check, so no sample can be trusted."
        ) from None
    return True


def index_tar(file: IO[bytes]) -> TarIndex:
    """The whole groups of an uncompressed tar, or of several that were joined end to end."""
    size = file.seek(0, 2)
    file.seek(0)
    headers: list[tarfile.TarInfo] = []
    gaps, end = [], 0
    try:
        # This way tarfile passes over blocks that are no header, and they show as gaps.
        with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as tar:
            while header := tar.next():
                if header.offset != end and not _is_end(file, end, header.offset, joined=True):
                    gaps.append(len(headers))
                headers.append(header)
                end = tar.offset
    except tarfile.TarError:
        pass
    whole = _is_end(file, end, size, joined=False)
    if not headers and not whole:
        raise PictureError("Damaged tar: it is empty, cut short, or no tar at all.")

    groups, group_of = _grouped(headers)
    # Only its neighbours can tell whether a sample beside a gap has all of its members.
    kinds = [frozenset(each.name[len(key) :] for each in members) for key, members in groups]
    usual = Counter(kinds).most_common(1)[0][0] if kinds else frozenset()
    beside = {group_of.get(place) for gap in gaps for place in (gap - 1, gap)}
    lost = {number for number in beside if number is not None and kinds[number] < usual}
    if not whole and group_of:
        lost.add(group_of[max(group_of)])
    groups = [group for number, group in enumerate(groups) if number not in lost]
    damage = ""
    if gaps:
        damage = f"Damaged tar: members are lost in {len(gaps)} place(s) inside it."
    elif not whole:
        damage = f"Damaged tar: it breaks off after {len(groups)} whole samples."
    return TarIndex(groups, damage)


def _opener(file: IO[bytes]) -> Callable[[IO[bytes]], Any] | None:
    file.seek(0)
    head = file.read(8)
    file.seek(0)
    return next((call for magic, call in _COMPRESSIONS.items() if head.startswith(magic)), None)


def _is_end(file: IO[bytes], start: int, stop: int, joined: bool) -> bool:
    """Whether these bytes are the zeros that end an archive, and not members that were zeroed."""
    filling = stop - start - _END_MARK
    if filling < 0:
        return False
    usual = filling < tarfile.RECORDSIZE and not (joined and stop % tarfile.RECORDSIZE)
    # `tar -b` fills up to a larger record.
    if not usual and (filling < tarfile.RECORDSIZE or stop % (1 << filling.bit_length())):
        return False
    place = file.tell()
    file.seek(start)
    zeros = not file.read(min(stop - start, 1 << 20)).strip(b"\0")
    file.seek(place)
    return zeros


def _grouped(headers: list[tarfile.TarInfo]) -> tuple[list[Group], dict[int, int]]:
    """The groups, and each header's. `tar -c` stores a folder in any order."""
    by_name = {posixpath.normpath(header.name): header for header in headers}
    groups: list[Group] = []
    newest: dict[str, int] = {}
    names: dict[str, set[str]] = {}
    group_of = {}
    for place, header in enumerate(headers):
        name = contained(header.name.replace("\\", "/"))
        if header.isdir() or is_system_file(name):
            continue
        folder, slash, base = name.rpartition("/")
        key = folder + slash + base[0] + base[1:].partition(".")[0]
        if key not in newest or name in names[key]:
            newest[key], names[key] = len(groups), set()
            groups.append(Group(key, []))
        names[key].add(name)
        group_of[place] = newest[key]
        groups[newest[key]].members.append(Member(name, *_content(header, by_name)))
    return groups, group_of


def _content(header: tarfile.TarInfo, by_name: dict[str, tarfile.TarInfo]) -> tuple[int, int]:
    """Links are followed within the tar only."""
    for _ in range(_MOST_LINKS):
        if header.isreg() and not header.issparse():
            return header.offset_data, header.size
        folder = posixpath.dirname(header.name) if header.issym() else ""
        target = by_name.get(posixpath.normpath(posixpath.join(folder, header.linkname)))
        if target is None:
            break
        header = target
    return 0, -1
