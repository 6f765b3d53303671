"""What an evaluation says besides its figures, gathered as its rows go by."""

import hashlib
import tempfile
from array import array
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.io.batches import batched
from saliency_core.io.failures import failing
from saliency_core.reports.evaluation_report import BEST, WORST
from saliency_core.reports.score_rows import SHOWN, Row

_ROW_GROUP = 2048


class Tally:
    def __init__(self, grouped: bool) -> None:
        self.counts: Counter[str] = Counter()
        self.greys_read_as: str | None = None
        self.table = tempfile.TemporaryFile()  # noqa: SIM115
        """The content of `scores.parquet`."""
        self._schema = SHOWN.append(pa.field("group", pa.string())) if grouped else SHOWN
        self._names = hashlib.blake2b(digest_size=16)
        self._masks = bytearray()
        self._seconds = array("f")
        self._lowest: list[tuple[float, str]] = []
        self._highest: list[tuple[float, str]] = []

    def through(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The same rows, which come in the order of their names."""
        with (
            failing("write", "to the temporary folder (TMPDIR)"),
            pq.ParquetWriter(self.table, self._schema) as writer,
        ):
            for batch in batched(rows, _ROW_GROUP):
                writer.write(pa.Table.from_pylist(batch, self._schema))
                for row in batch:
                    self._add(row)
                yield from batch

    @property
    def names_digest(self) -> str:
        return self._names.hexdigest()

    @property
    def masks_digest(self) -> str:
        digest = self._names.copy()
        digest.update(self._masks)
        return digest.hexdigest()

    @property
    def seconds(self) -> float | None:
        """The model's time for the median photo, which leaves out the time to warm up."""
        return float(f"{np.median(self._seconds):.3g}") if self._seconds else None

    def examples(self) -> tuple[list[str], list[str]]:
        """The names of the worst photos, from the worst on, and of the best, from the best on."""
        best = min(BEST, self.counts["images"] // 2)
        worst = self._lowest[: self.counts["images"] - best]
        return [name for _, name in worst], [name for _, name in self._highest[::-1][:best]]

    def _add(self, row: Row) -> None:
        self._names.update(b"\0" * bool(self.counts["images"]) + row["name"].encode())
        self._masks += b"\0" + row["mask_digest"].encode()
        self.counts["images"] += 1
        self.counts["resized"] += row["resized"]
        self.counts["partly_ignored"] += row["ignored_share"] > 0
        self.counts["trimaps"] += row["is_trimap"]
        if row.get("seconds") is not None:
            self._seconds.append(row["seconds"])
        if row["greys_read_as"]:
            self.counts["grey_masks"] += 1
            self.greys_read_as = row["greys_read_as"]
        for ranked in (self._lowest, self._highest):
            insort(ranked, (row["s_measure"], row["name"]))
        del self._lowest[WORST:], self._highest[:-BEST]
