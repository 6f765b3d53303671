"""Finished batches of a tar's samples, which outlast a worker until the tar is put together."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import SaliencyError
from saliency_core.io import files, urls
from saliency_core.io.batches import overlapped
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import state_url
from saliency_core.io.parts import Part, from_parquet, list_parts, to_parquet, write_part
from saliency_core.ledger import archive_rows
from saliency_core.rendering import results

_SCHEMA = pa.schema(
    [
        *archive_rows.SCHEMA,
        ("members", pa.list_(pa.struct([("name", pa.string()), ("data", pa.large_binary())]))),
        ("computed", pa.bool_()),
        ("prediction", pa.binary()),
    ]
)


class Piece(NamedTuple):
    part: Part
    succeeded: int
    failed: int
    computed: int
    """Those of `succeeded` that the model saw."""

    @property
    def groups(self) -> range:
        return range(self.part.number, int(self.part.tag))


def pieces_folder(out: str, *made_from: str) -> str:
    """All pieces, or those of one input's content, model and options."""
    return state_url(
        out, "pieces", *([digest_of("\0".join(made_from).encode())] if made_from else [])
    )


def write_piece(folder: str, groups: range, rows: list[results.Row]) -> Piece:
    """A row's `members` are its part of the output, and its `prediction` is one to keep."""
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


def piece_rows(pieces: Iterable[Piece]) -> Iterator[list[results.Row]]:
    """Piece by piece, in order."""
    parts = sorted((piece.part for piece in pieces), key=lambda part: part.number)
    for part, data in zip(parts, overlapped(Part.read, parts, parts[0].url), strict=True):
        if data is None:
            files.remove(part.url)
            raise SaliencyError(
                f"{urls.display(part.url)} was damaged. Run again to compute it afresh."
            )
        yield from_parquet(data).to_pylist()


def _counted(part: Part, table: pa.Table) -> Piece:
    failed = table.num_rows - table["error"].null_count
    return Piece(part, table.num_rows - failed, failed, pc.sum(table["computed"]).as_py() or 0)
