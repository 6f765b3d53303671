"""What a worker tells the driver of a shard's photos."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

KEPT_FAILURES = 20


@dataclass
class Counts:
    """Of the photos of one shard, or of many."""

    done: int = 0
    computed: int = 0
    rendered: int = 0
    replaced: int = 0
    failed: int = 0
    known_failed: int = 0
    failures: list[tuple[bool, str, str]] = field(default_factory=list)
    """Whether each failed in an earlier run too, its name and its cause."""
    overwritten: Counter[str] = field(default_factory=Counter)

    def fail(self, name: str, cause: str, known: bool) -> None:
        self.failed += 1
        self.known_failed += known
        self.failures.append((known, name, cause))

    def add(self, other: "Counts") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def shortened(self) -> Self:
        self.failures = sorted(self.failures)[:KEPT_FAILURES]
        return self
