"""What `predict` and `extract` tell of a run."""

import time
from dataclasses import dataclass, field

from saliency_core.ledger.progress import Progress

_KEPT_FAILURES = 20


@dataclass
class RunSummary:
    """Counts of photos, those in tars included."""

    computed: int = 0
    reused: int = 0
    failed: int = 0
    known_failed: int = 0
    """Those of `failed` that failed in an earlier run too."""
    failures: list[tuple[str, str]] = field(default_factory=list)
    """Names and causes, new ones first."""
    seconds: float = 0

    @property
    def total(self) -> int:
        return self.computed + self.reused + self.failed

    def describe(self) -> str:
        failed = f"{self.failed:,} failed"
        if self.failed:
            failed += f" ({self.failed - self.known_failed:,} new, {self.known_failed:,} known)"
        return (
            f"{self.total:,} {'photo' if self.total == 1 else 'photos'} in {self.seconds:.1f} s: "
            f"{self.computed:,} computed, {self.reused:,} already done, {failed}."
        )


class Tally:
    """Gathers a summary as shards finish. It names the first `limit` failures, or all."""

    def __init__(self, limit: int | None = _KEPT_FAILURES) -> None:
        self.computed = 0
        self._limit = limit
        self._start = time.monotonic()
        self._known = 0
        self._named: list[tuple[bool, str, str]] = []

    def fail(self, name: str, cause: str, known: bool) -> None:
        self._known += known
        self._named.append((known, name, cause))
        if self._limit and len(self._named) > 2 * self._limit:
            self._named = sorted(self._named)[: self._limit]

    def fields(self, progress: Progress) -> dict:
        return {
            "computed": self.computed,
            "reused": progress.done - self.computed,
            "failed": progress.failed,
            "known_failed": self._known,
            "failures": [(name, cause) for _, name, cause in sorted(self._named)[: self._limit]],
            "seconds": time.monotonic() - self._start,
        }
