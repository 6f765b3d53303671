"""Finished batches of a tar's samples, which outlast a worker until the tar is put together."""

from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import SaliencyError
from saliency_core.io import files, urls
from saliency_core.io.batches import overlapped
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import state_url
from saliency_core.io.parts import Part, from_parquet, list_parts, to_parquet, write_part
from saliency_core.rendering import results
from saliency_core.rendering.tars import end_of_tar

SPANS = ("photo_start", "photo_size", "picture_start", "picture_size")
"""Where the report finds a sample's photo in the input tar, and its first picture in the output."""

_SCHEMA = pa.schema(
    [*results.SCHEMA, *((name, pa.int64()) for name in SPANS), ("members", pa.large_binary())]
)


class Piece(NamedTuple):
    part: Part
    succeeded: int
    failed: int

    @property
    def groups(self) -> range:
        return range(self.part.number, int(self.part.tag))


def pieces_folder(out: str, *made_from: str) -> str:
    """All pieces, or those of one input's content, model and options."""
    return state_url(
        out, "pieces", *([digest_of("\0".join(made_from).encode())] if made_from else [])
    )


def write_piece(folder: str, groups: range, rows: list[results.Row]) -> Piece:
    """A row's `members` are its part of the output tar."""
    table = pa.Table.from_pylist(rows, _SCHEMA)
    part = write_part(folder, groups.start, "piece", to_parquet(table), str(groups.stop))
    return _counted(part, table)


def stored_pieces(folder: str) -> list[Piece]:
    """The whole ones, in order, of which no two overlap."""
    parts = list_parts(folder)
    pieces: list[Piece] = []
    for part, data in zip(parts, overlapped(Part.read, parts, folder), strict=True):
        if data and (not pieces or part.number >= pieces[-1].groups.stop):
            pieces.append(_counted(part, from_parquet(data)))
    return pieces


def join_pieces(pieces: Iterable[Piece], tar: IO[bytes], more: list[results.Row]) -> pa.Table:
    """Write the output tar, and return its rows."""
    tables = []
    for table in _tables([piece.part for piece in pieces]):
        starts = []
        for members in table["members"].to_pylist():
            starts.append(tar.tell())
            tar.write(members or b"")
        place = table.schema.get_field_index("picture_start")
        table = table.set_column(
            place, "picture_start", pc.add(table[place], pa.array(starts, pa.int64()))
        )
        tables.append(table.drop_columns("members"))
    tables.append(pa.Table.from_pylist(more, _SCHEMA).drop_columns("members"))
    tar.write(end_of_tar(tar.tell()))
    return pa.concat_tables(tables).combine_chunks()


def _tables(parts: list[Part]) -> Iterator[pa.Table]:
    parts = sorted(parts, key=lambda part: part.number)
    for part, data in zip(parts, overlapped(Part.read, parts, parts[0].url), strict=True):
        if data is None:
            files.remove(part.url)
            raise SaliencyError(
                f"{urls.display(part.url)} was damaged. Run again to compute it afresh."
            )
        yield from_parquet(data)


def _counted(part: Part, table: pa.Table) -> Piece:
    failed = table.num_rows - table["error"].null_count
    return Piece(part, table.num_rows - failed, failed)
