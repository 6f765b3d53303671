"""The rows that an evaluation keeps for the next. Each says what it is of, so none can go stale."""

from collections.abc import Iterable
from operator import itemgetter

import pyarrow as pa

from saliency_core.inputs.spool import Spool
from saliency_core.io import files
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.parts import Part, from_parquet, list_parts, to_parquet, write_part
from saliency_core.reports.score_rows import STORED, Row

_ROWS_A_PART = 2048
_FEW_PARTS = 32


def commit_rows(folder: str, rows: list[Row]) -> Part:
    return write_part(folder, 0, "scores", to_parquet(pa.Table.from_pylist(rows, STORED)))


class StoredScores:
    """What the parts in a folder hold, and the rows that have been added since."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._rows = folder, Spool()
        if folder:
            for data in filter(None, overlapped(Part.read, list_parts(folder), folder)):
                self.add(dict.fromkeys(STORED.names) | x for x in from_parquet(data).to_pylist())

    def add(self, rows: Iterable[Row]) -> None:
        self._rows.extend((row["name"], row) for row in rows)

    def of(self, name: str) -> list[Row]:
        return self._rows[name]

    def has(self, row: Row) -> bool:
        """Whether the same files were scored before, with the mask read in the same way."""
        same = itemgetter("digest", "mask_digest")
        return same(row) in map(same, self.of(row["name"]))

    def tidy(self, current: Iterable[Row], count: int) -> None:
        """Keep only the `count` current rows, once the others or the parts are too many."""
        if not self._folder:
            return
        files.remove_partials(self._folder)
        parts = list_parts(self._folder)
        if len(self._rows) > 1.5 * count or len(parts) > _FEW_PARTS + 8 * count // _ROWS_A_PART:
            kept = {commit_rows(self._folder, rows).url for rows in batched(current, _ROWS_A_PART)}
            files.remove_all(part.url for part in parts if part.url not in kept)
