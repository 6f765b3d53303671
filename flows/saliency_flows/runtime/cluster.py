"""The handle through which a stage computes."""

import math
import os
from collections.abc import Iterable, Iterator
from typing import Self

from saliency_flows.runtime.jobs import Job, Result, Shard, Work


class Cluster:
    """Where to compute. Nothing starts until a job needs it, and leaving `with` stops it."""

    def __init__(
        self, address: str | None = None, *, workers: int | None = None, device: str = "auto"
    ) -> None:
        self.address = address
        self.workers = workers
        self.device = device

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop what this handle started. A later job starts it again."""

    def shard_size(self, job: Job, total: int) -> int:
        """How many units to put in a shard, so that every worker is used and little is redone."""
        workers = self.workers or os.cpu_count() or 1
        return max(1, min(math.ceil(total / (4 * workers)), round(15 / job.seconds_per_unit)))

    def run(self, job: Job[Shard, Result], shards: Iterable[Shard], total: int) -> Iterator[Result]:
        """Yield each shard's result as it arrives. `total` counts the units of all shards."""
        for shard in shards:
            yield job.run(shard, Work(job))
