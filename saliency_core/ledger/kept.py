"""The kept predictions, which lie beside the ledger so that planning never reads them.

A worker writes those of a shard as one *block*, and a record names its place in that block. Later
small blocks are joined into *packs*, whose index says where each went, so that no record changes.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import IO, NamedTuple

import pyarrow as pa

from saliency_core.errors import MissingFile
from saliency_core.io import files, urls
from saliency_core.io.batches import batched, in_threads, overlapped
from saliency_core.io.bulk_listing import list_tree
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import state_url
from saliency_core.ledger.database import Database
from saliency_core.rendering.kept import checked, with_checksum

BLOCK_OF = "split_part(kept, ':', 1)"
"""SQL, from a record's `kept`, which is BLOCK:START:SIZE."""

_FILES = pa.schema([("file", pa.string()), ("file_size", pa.int64())])
_PLACES = pa.schema(
    [("block", pa.string()), ("file", pa.string()), ("start", pa.int64()), ("size", pa.int64())]
)
_SMALL_FILE, _PACK_BYTES = 32 << 20, 256 << 20
_FEW_FILES = 4
_GAP = 256 << 10


class Span(NamedTuple):
    file: str
    start: int
    size: int

    @classmethod
    def of(cls, kept: str, file: str, block_start: int) -> "Span":
        _, start, size = kept.split(":")
        return cls(file, block_start + int(start), int(size))


def read_spans(out: str, spans: Sequence[Span | None]) -> list[bytes]:
    """Neighbours take one request. What is missing is empty."""
    runs: list[list[Span]] = []
    for span in sorted(set(filter(None, spans))):
        last = runs[-1][-1] if runs else None
        if not last or last.file != span.file or span.start - last.start - last.size > _GAP:
            runs.append([])
        runs[-1].append(span)

    def read(run: list[Span]) -> dict[Span, bytes]:
        first, end = run[0].start, max(span.start + span.size for span in run)
        with suppress(MissingFile):
            data = files.read_range(_url(out, run[0].file), first, end - first)
            return {x: data[x.start - first : x.start - first + x.size] for x in run}
        return {}

    found = {span: data for each in overlapped(read, runs, out) for span, data in each.items()}
    return [found.get(span, b"") if span else b"" for span in spans]


def write_block(out: str, predictions: dict[str, bytes]) -> dict[str, str]:
    """Returns what each input's record must hold."""
    block, start, places = digest_of(data := b"".join(predictions.values())), 0, {}
    for name, prediction in predictions.items():
        places[name] = f"{block}:{start}:{len(prediction)}"
        start += len(prediction)
    if data:
        files.write_bytes(_url(out, f"{block}.block"), data)
    return places


class SampleBlock:
    """An archive's predictions, followed by an index of them. Its record names that index."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name, self._file = name, file
        self.index: dict[str, tuple[int, int]] = {}

    def add(self, sample: str, prediction: bytes) -> None:
        if prediction:
            self.index[sample] = self._file.tell(), self._file.write(prediction)

    def finish(self) -> str:
        end = self._file.tell()
        relative = {name: (start - end, size) for name, (start, size) in self.index.items()}
        return f"{self._name}:{end}:{self._file.write(_packed(relative))}"


@contextmanager
def sample_block(out: str, *made_from: str) -> Iterator[SampleBlock]:
    name = digest_of("\0".join(made_from).encode())
    with files.open_write(_url(out, f"{name}.block")) as file:
        yield SampleBlock(name, file)


def sample_spans(out: str, index: Span | None) -> dict[str, Span]:
    """Where an archive's predictions lie, by `sample_key`."""
    if index is None:
        return {}
    places = _unpacked(read_spans(out, [index])[0])
    return {x: Span(index.file, index.start + start, size) for x, (start, size) in places.items()}


def sample_key(group: int, name: str) -> str:
    """A name alone may occur twice in a tar."""
    return f"{group}/{name}"


def list_blocks(db: Database, out: str) -> None:
    """Make the view `kept_files`, and the table `blocks` with the place of each."""
    listed = ((found.name, found.size) for found in list_tree(_url(out), in_threads))
    db.view("kept_files", [db.spool_rows(listed, _FILES)], with_id=False)
    packs = "SELECT file FROM kept_files WHERE file LIKE '%.pack'"

    def places(pack: str) -> list[tuple[str, str, int, int]]:
        with suppress(MissingFile):
            index = _unpacked(files.read_bytes(_url(out, _index_of(pack))))
            return [(block, pack, *place) for block, place in index.items()]
        return []

    packed = (x for each in overlapped(places, [x for (x,) in db.run(packs)], out) for x in each)
    db.view("packed", [db.spool_rows(packed, _PLACES)], with_id=False)
    # A block that is in a pack too has been written since, perhaps because that copy is damaged.
    db.run(
        """CREATE OR REPLACE TABLE blocks AS FROM (
            SELECT file[:-7] AS block, file, 0 AS start, file_size AS size
            FROM kept_files WHERE file LIKE '%.block' UNION ALL FROM packed)
        QUALIFY row_number() OVER (PARTITION BY block ORDER BY file LIKE '%.pack', file) = 1"""
    )


class Packing:
    """Which blocks to join, so that files are few and large, and hold little that is dead."""

    def __init__(self, db: Database, out: str) -> None:
        self._db, self._out = db, out
        list_blocks(db, out)
        db.run(
            f"""CREATE OR REPLACE TABLE live AS
            FROM blocks WHERE block IN (SELECT {BLOCK_OF} FROM records WHERE kept <> '');
            CREATE OR REPLACE TABLE used AS SELECT file, file_size, sum(size) AS size
            FROM live JOIN kept_files USING (file) GROUP BY ALL;
            CREATE OR REPLACE TABLE moving AS FROM used WHERE 2 * size < file_size
                OR size < {_SMALL_FILE}
                AND (SELECT count(*) FROM used WHERE size < {_SMALL_FILE}) > {_FEW_FILES}"""
        )
        self.bytes: int = db.one("SELECT coalesce(sum(size), 0) FROM moving")

    def packs(self) -> Iterator[list[tuple[str, Span]]]:
        rows = self._db.rows(
            f"""SELECT *, (sum(size) OVER (ORDER BY file, start)) // {_PACK_BYTES} AS pack
            FROM live SEMI JOIN moving USING (file) ORDER BY file, start"""
        )
        for _, blocks in groupby(rows, lambda row: row["pack"]):
            yield [(x["block"], Span(x["file"], x["start"], x["size"])) for x in blocks]

    def remove_spent(self, written: list[str]) -> None:
        """Once every pack is written."""
        spent = """SELECT file FROM kept_files WHERE regexp_matches(file, '^[0-9a-f]{32}[.]')
            AND file[:32] NOT IN (SELECT file[:32] FROM used ANTI JOIN moving USING (file))
            AND file[:32] NOT IN (SELECT unnest($written::VARCHAR[]))"""
        files.remove_all(_url(self._out, x["file"]) for x in self._db.rows(spent, written=written))


def write_pack(out: str, blocks: list[tuple[str, Span]]) -> str:
    """Returns its name. Nothing counts as being in it until its index is written."""
    name, index = digest_of(repr(blocks).encode()), {}
    with files.open_write(_url(out, f"{name}.pack")) as file:
        for batch in batched(blocks, 16):
            for (block, _), data in zip(batch, read_spans(out, [x for _, x in batch]), strict=True):
                if data:
                    index[block] = file.tell(), file.write(data)
    files.write_bytes(_url(out, _index_of(f"{name}.pack")), _packed(index))
    return name


def _url(out: str, *file: str) -> str:
    return urls.join(state_url(out, "kept"), *file)


def _index_of(pack: str) -> str:
    return pack.removesuffix(".pack") + ".index"


def _packed(index: dict[str, tuple[int, int]]) -> bytes:
    return with_checksum(zlib.compress(json.dumps(index).encode()))


def _unpacked(data: bytes) -> dict[str, tuple[int, int]]:
    return json.loads(zlib.decompress(data)) if (data := checked(data)) else {}
