"""Immutable Parquet files that are named by their content, so that damage always shows."""

import re
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.errors import MissingFile
from saliency_core.io import files, listing, urls
from saliency_core.io.digests import digest_of

_NAME = re.compile(r"(\d{20})-([a-z]+)-(\w*)-([0-9a-f]{32})\.parquet")
_ROW_GROUP = 32_768


class Part(NamedTuple):
    url: str
    number: int
    kind: str
    tag: str
    digest: str
    size: int

    def read(self) -> bytes | None:
        """None if it is missing or damaged: what it vouched for is then done again."""
        with suppress(MissingFile):
            if digest_of(data := files.read_bytes(self.url)) == self.digest:
                return data
        return None


def list_parts(folder: str) -> list[Part]:
    named = ((found, _NAME.fullmatch(found.name)) for found in listing.list_dir(folder))
    return [
        Part(found.url, int(name[1]), name[2], name[3], name[4], found.size)
        for found, name in named
        if name
    ]


def write_part(folder: str, number: int, kind: str, data: bytes, tag: str = "") -> Part:
    digest = digest_of(data)
    url = urls.join(folder, f"{number:020d}-{kind}-{tag}-{digest}.parquet")
    files.write_bytes(url, data)
    return Part(url, number, kind, tag, digest, len(data))


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    # Statistics and dictionaries cost more than they save in a file of a few rows.
    large = table.num_rows > 1000
    pq.write_table(
        table, sink, _ROW_GROUP, compression="zstd", write_statistics=large, use_dictionary=large
    )
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
