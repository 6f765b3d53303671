"""Tars and Parquet files of pictures, as numbered groups of samples that any worker can read."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from saliency_core.errors import PictureError
from saliency_core.inputs.members import file_of, member_url
from saliency_core.inputs.names import PICTURES, contained, is_parquet, split_suffix
from saliency_core.inputs.parquet_pictures import ParquetPictures, stored_pictures
from saliency_core.inputs.tar_index import Group, Member
from saliency_core.inputs.tars import OpenTar, ReadRange, Sample, open_tar, samples_of
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of_stream
from saliency_core.io.failures import failing

NO_BYTES = "No picture: the row holds no bytes, and nothing is downloaded."
_NEAR_BYTES = 64 << 20
_ORIGINAL_SIZE = ("original_width", "original_height")


class Archive(NamedTuple):
    contents: OpenTar
    """A Parquet file's photos are unpacked like a compressed tar's, with a group for each row."""
    download: IO[bytes] | None = None
    """A remote Parquet file, whose other columns are needed when its output is written."""


class Placed(NamedTuple):
    sample: Sample
    place: str
    """After the archive's URL, this makes a URL for `read_picture`."""


def open_archive(name: str, url: str, digest: str = "") -> Archive:
    """Read an archive once, to hash it, unless `digest` is given, and to find its samples."""
    if not is_parquet(name):
        return Archive(open_tar(url, digest))
    with files.open_read(url) as source, failing("write", "to the temporary folder (TMPDIR)"):
        download = None if urls.is_local(url) else tempfile.TemporaryFile()  # noqa: SIM115
        if download:
            shutil.copyfileobj(source, download, 8 << 20)
        digest = digest or digest_of_stream(download or source)
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            groups = _unpack(ParquetPictures(download or source), copy, digest)
        except PictureError as error:
            return Archive(OpenTar(digest, [], str(error), False, None))
        copy.flush()
    return Archive(OpenTar(digest, groups, "", True, copy), download)


@contextmanager
def parquet_of(url: str, download: IO[bytes] | None) -> Iterator[ParquetPictures]:
    if download:
        yield ParquetPictures(download)
        return
    with files.open_read(url) as file:
        yield ParquetPictures(file)


def placed_samples(
    name: str, digest: str, compressed: bool, group: Group, read: ReadRange
) -> Iterator[Placed]:
    if is_parquet(name):
        photo, about = group.members
        data, metadata = read(photo.start, photo.size), read(about.start, about.size)
        extras, problem = {f"{group.key}.json": metadata}, None if data else NO_BYTES
        yield Placed(
            Sample(group.key, photo.name, data, extras, problem), json.loads(metadata)["at"]
        )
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
    with parquet_of(file, None) as table:
        return table.metadata.row_group(int(place.split(",")[1])).total_byte_size <= _NEAR_BYTES


def _unpack(table: ParquetPictures, copy: IO[bytes], digest: str) -> list[Group]:
    if (column := table.photo_column) is None:
        raise PictureError("No picture: no column of the Parquet file holds any.")
    wanted = [column, *(x for x in ("key", *_ORIGINAL_SIZE) if x in table.schema.names)]
    spans, keys, paths = [], [], []
    for group in range(len(table.group_sizes)):
        rows = (
            pair
            for batch in table.batches(group, wanted, 16)
            for pair in zip(
                stored_pictures(batch[column]), batch.drop_columns(column).to_pylist(), strict=True
            )
        )
        for number, (picture, row) in enumerate(rows):
            keys.append(row.pop("key", None))
            paths.append(picture.path)
            row["at"] = member_url("", "cell", digest, group, number, column)
            parts = picture.data or b"", json.dumps(row, default=str).encode()
            spans.append([(copy.seek(0, os.SEEK_CUR), copy.write(part)) for part in parts])
    return [
        Group(key, [Member(name, *photo), Member("", *about)])
        for (key, name), (photo, about) in zip(_names(keys, paths), spans, strict=True)
    ]


def _names(keys: list[object], paths: list[str | None]) -> list[tuple[str, str]]:
    """Each row's key and name: from img2dataset's `key`, its picture's path, or its number."""
    for cells in (keys, paths):
        names = [contained(cell) for cell in cells if isinstance(cell, str) and cell]
        stems = [split_suffix(x)[0] if split_suffix(x)[1] in PICTURES else x for x in names]
        if len(set(stems)) == len(cells):
            return list(zip(stems, names, strict=True))
    return [(f"{number:09d}",) * 2 for number in range(len(keys))]
