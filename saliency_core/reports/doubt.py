"""Which results are most likely wrong."""

import numpy as np
import pyarrow as pa

from saliency_core.rendering.results import Row

_USUAL_SHARES = (0.01, 0.6)
_MANY_OBJECTS = 5


def doubt(rows: pa.RecordBatch) -> np.ndarray:
    """Higher for a more doubtful result. Without a confidence, an odd subject is the only sign."""
    confidence, share, objects = (
        rows[column].to_numpy(zero_copy_only=False)
        for column in ("confidence", "salient_share", "objects")
    )
    low, high = _USUAL_SHARES
    scattered = (objects - _MANY_OBJECTS + 1) / (objects + 1)
    odd = np.maximum.reduce([1 - share / low, (share - high) / (1 - high), scattered])
    return np.where(np.isnan(confidence), odd, 1 - confidence)


class Lowest:
    """The rows of lowest rank among any number, lowest first."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._ranked: list[tuple[float, Row]] = []

    @property
    def rows(self) -> list[Row]:
        return [row for _, row in self._ranked]

    def consider(self, rows: pa.RecordBatch, ranks: np.ndarray) -> None:
        best = np.argsort(ranks, kind="stable")[: self._count]
        found = zip(ranks[best].tolist(), rows.take(best).to_pylist(), strict=True)
        self._ranked = sorted([*self._ranked, *found], key=lambda item: item[0])[: self._count]
