"""Tars and Parquet files of pictures, as numbered groups of samples that any worker can read."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from saliency_core.errors import PictureError
from saliency_core.inputs.members import file_of, member_url
from saliency_core.inputs.names import PICTURES, contained, is_parquet, split_suffix
from saliency_core.inputs.parquet_columns import preference
from saliency_core.inputs.parquet_pictures import ParquetPictures, stored_pictures
from saliency_core.inputs.tar_index import Group, Member
from saliency_core.inputs.tars import OpenTar, ReadRange, Sample, open_tar, samples_of
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of, digest_of_stream
from saliency_core.io.failures import failing

NO_BYTES = "No picture: the row holds no bytes, and nothing is downloaded."
_NO_FILE = "No picture: the row holds only a path, and no such file lies beside the Parquet file."
_NEAR_BYTES = 64 << 20
_ORIGINAL_SIZE = ("original_width", "original_height")


class Archive(NamedTuple):
    contents: OpenTar
    """A Parquet file's photos are unpacked like a compressed tar's, with a group for each row."""
    download: IO[bytes] | None = None
    """A remote Parquet file, whose other columns are needed when its output is written."""
    has_links: bool = False
    """Whether some photos lie beside it, and so may change while it does not."""


class Placed(NamedTuple):
    sample: Sample
    place: str
    """After the archive's URL, this makes a URL for `read_picture`."""


def open_archive(name: str, url: str, digest: str = "", image_column: str | None = None) -> Archive:
    """Read an archive once, to find its samples and to hash it. A tar's `digest` may be given."""
    if not is_parquet(name):
        return Archive(open_tar(url, digest))
    with files.open_read(url) as source, failing("write", "to the temporary folder (TMPDIR)"):
        download = None if urls.is_local(url) else tempfile.TemporaryFile()  # noqa: SIM115
        if download:
            shutil.copyfileobj(source, download, 8 << 20)
        digest = digest_of_stream(download or source)
        try:
            table = ParquetPictures(download or source, image_column)
            return _unpack(table, url, digest)._replace(download=download)
        except PictureError as error:
            return Archive(OpenTar(digest, [], str(error), False, None))


@contextmanager
def parquet_of(
    url: str, download: IO[bytes] | None = None, image_column: str | None = None
) -> Iterator[ParquetPictures]:
    if download:
        yield ParquetPictures(download, image_column)
        return
    with files.open_read(url) as file:
        yield ParquetPictures(file, image_column)


def placed_samples(
    name: str, digest: str, compressed: bool, group: Group, read: ReadRange
) -> Iterator[Placed]:
    if is_parquet(name):
        photo, about = group.members
        data, metadata = read(photo.start, photo.size), read(about.start, about.size)
        row = json.loads(metadata)
        problem = None if data else row.get("problem", NO_BYTES)
        extras = {f"{group.key}.json": metadata}
        yield Placed(Sample(group.key, photo.name, data, extras, problem), row["at"])
        return
    for sample in samples_of(group, read):
        span = sample.start, len(sample.data)
        place = (
            member_url("", "unpacked", digest, *span)
            if compressed
            else member_url("", "bytes", *span)
        )
        yield Placed(sample, place)


def is_within_reach(url: str) -> bool:
    """Whether `read_picture` would read little more than this picture, and no whole archive."""
    kind, _, place = url.removeprefix(file := file_of(url)).partition("=")
    if kind != "#!cell":
        return kind != "#!unpacked"
    with parquet_of(file) as table:
        return table.metadata.row_group(int(place.split(",")[1])).total_byte_size <= _NEAR_BYTES


def _unpack(table: ParquetPictures, url: str, digest: str) -> Archive:
    """Copy the photos into one file, each with a note of its row.

    Whatever decides the photos besides the Parquet file's own bytes is added to the digest.
    """
    if (column := table.photo_column) is None:
        raise PictureError(table.why_no_photos())
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    others = [x for x in ("key", *_ORIGINAL_SIZE) if x in table.schema.names]
    photos, rows, paths, linked = [], [], [], []
    for group in range(len(table.group_sizes)):
        cells = (
            pair
            for batch in table.batches(group, [column, *others], 16)
            for pair in zip(
                stored_pictures(table.values(batch, column)),
                batch.select(others).to_pylist() or [{} for _ in range(len(batch))],
                strict=True,
            )
        )
        for number, (picture, row) in enumerate(cells):
            data = picture.read(url)
            photos.append((copy.tell(), copy.write(data)))
            paths.append(picture.path)
            if picture.beside(url):
                linked.append(digest_of(data))
                row |= {} if data else {"problem": _NO_FILE}
            rows.append(row | {"at": (group, number, column)})
    if linked or column != min(table.columns, key=preference):
        digest += "-" + digest_of(json.dumps([column, linked]).encode())[:16]
    names = _names([row.pop("key", None) for row in rows], paths)
    groups = []
    for (key, name), photo, row in zip(names, photos, rows, strict=True):
        row["at"] = member_url("", "cell", digest, *row["at"])
        note = copy.tell(), copy.write(json.dumps(row, default=str).encode())
        groups.append(Group(key, [Member(name, *photo), Member("", *note)]))
    copy.flush()
    return Archive(OpenTar(digest, groups, "", True, copy), has_links=bool(linked))


def _names(keys: list[object], paths: list[str | None]) -> list[tuple[str, str]]:
    """Each row's key and name: from img2dataset's `key`, its picture's path, or its number."""
    for cells in (keys, paths):
        names = [contained(cell) for cell in cells if isinstance(cell, str) and cell]
        stems = [split_suffix(x)[0] if split_suffix(x)[1] in PICTURES else x for x in names]
        if len(set(stems)) == len(cells):
            return list(zip(stems, names, strict=True))
    return [(f"{number:09d}",) * 2 for number in range(len(keys))]
