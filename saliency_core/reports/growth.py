"""The photos that a run added to an output folder, against those that were there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.rendering.results import read_results

PathSet = np.ndarray
"""The sorted hashes of paths, at 8 bytes a photo. They mean nothing in another process."""


@dataclass
class Photos:
    """Sums over some rows of `results/`."""

    count: int = 0
    failed: int = 0
    no_subject: int = 0
    assessed: int = 0
    confidence: float = 0

    def add(self, rows: pa.RecordBatch) -> None:
        done = rows.filter(pc.not_equal(rows["status"], "failed"))
        self.count += len(rows)
        self.failed += len(rows) - len(done)
        self.no_subject += pc.equal(done["objects"], 0).true_count
        self.assessed += pc.count(done["confidence"]).as_py()
        self.confidence += pc.sum(done["confidence"], min_count=0).as_py()

    def figures(self) -> dict[str, float | None]:
        done = self.count - self.failed
        return {
            "photos": self.count,
            "failed": self.failed,
            "failed_share": self.failed / self.count if self.count else None,
            "no_subject_share": self.no_subject / done if done else None,
            "confidence": self.confidence / self.assessed if self.assessed else None,
        }


class Growth(NamedTuple):
    new: Photos
    earlier: Photos


def paths_in(out: str) -> PathSet:
    return np.sort(np.concatenate([np.empty(0, np.int64), *map(_hashes, read_results(out))]))


def growth_of(out: str, earlier: PathSet) -> Growth:
    growth = Growth(Photos(), Photos())
    for rows in read_results(out):
        hashes = _hashes(rows)
        was_there = np.searchsorted(earlier, hashes) < np.searchsorted(earlier, hashes, "right")
        growth.new.add(rows.filter(~was_there))
        growth.earlier.add(rows.filter(was_there))
    return growth


def _hashes(rows: pa.RecordBatch) -> np.ndarray:
    return np.fromiter(map(hash, rows["path"].to_pylist()), np.int64, len(rows))
