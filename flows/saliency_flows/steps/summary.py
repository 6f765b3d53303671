"""What `predict` and `extract` tell of a run."""

import time
from dataclasses import dataclass, field
from typing import Self

from saliency_core.io.status import RunStatus
from saliency_flows.tally import Tally
from saliency_flows.tasks.counts import Counts


@dataclass
class RunSummary:
    """Counts of photos, those in tars included."""

    computed: int = 0
    replaced: int = 0
    """Those of `computed` that had a result from an earlier run."""
    reused: int = 0
    failed: int = 0
    known_failed: int = 0
    """Those of `failed` that failed in an earlier run too."""
    failures: list[tuple[str, str]] = field(default_factory=list)
    """Names and causes, new ones first."""
    seconds: float = 0
    rendered: int = 0
    """Made from a kept prediction or a correction, without the model."""

    @classmethod
    def of(cls, counts: Counts, started: float, **more: object) -> Self:
        return cls(
            counts.computed,
            counts.replaced,
            counts.done - counts.computed - counts.rendered,
            counts.failed,
            counts.known_failed,
            [(name, cause) for _, name, cause in sorted(counts.failures)],
            time.monotonic() - started,
            counts.rendered,
            **more,
        )

    @property
    def total(self) -> int:
        return self.computed + self.rendered + self.reused + self.failed

    @property
    def tally(self) -> Tally:
        known = self.known_failed
        return Tally(self.computed + self.rendered, self.reused, self.failed - known, known)

    def describe(self) -> str:
        computed, failed = f"{self.computed:,} computed", f"{self.failed:,} failed"
        if self.replaced:
            computed += f" ({self.computed - self.replaced:,} added, {self.replaced:,} replaced)"
        if self.rendered:
            computed += f", {self.rendered:,} made without the model"
        if self.failed:
            failed += f" ({self.failed - self.known_failed:,} new, {self.known_failed:,} known)"
        return (
            f"{self.total:,} {'photo' if self.total == 1 else 'photos'} in {self.seconds:.1f} s: "
            f"{computed}, {self.reused:,} already done, {failed}."
        )


class Pace:
    """Keeps a status's counts, its rate and its time left, as shards finish."""

    def __init__(self, status: RunStatus) -> None:
        self._status = status
        self._started, self._photos = time.monotonic(), 0

    def advance(self, done: int, failed: int, unopened: float = 0) -> None:
        """`unopened` is a guess at the photos in tars that `left` does not count yet."""
        status = self._status
        self._photos += done + failed
        status.done, status.failed = status.done + done, status.failed + failed
        if self._photos > 0:
            status.rate = self._photos / (time.monotonic() - self._started)
            status.seconds_left = (status.left + unopened) / status.rate
