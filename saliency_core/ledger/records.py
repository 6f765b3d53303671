"""What `predict` remembers about each input."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from saliency_core.inputs.names import OUTPUT_MARKER
from saliency_core.inputs.sources import Entry

ROWS_FOLDER = f"{OUTPUT_MARKER}/rows"

Outputs = dict[str, list[str]]
"""Each path below the output folder, with the digests of what we may have written there."""


@dataclass(frozen=True)
class Record:
    """The last prediction for a photo or a tar, and why the last attempt failed, if it did."""

    stem: str
    sighting: str = ""
    digest: str = ""
    model: str = ""
    options: str = ""
    outputs: Outputs = field(default_factory=dict)
    row: dict[str, Any] = field(default_factory=dict)
    """A photo's. The rows of a tar are among its outputs, in `ROWS_FOLDER`."""
    succeeded: int = 0
    failed_samples: dict[str, str] = field(default_factory=dict)
    """Causes by `number/member`, within a tar. Damage to the tar itself has the empty key."""
    error: str = ""

    def failures(self, name: str) -> list[tuple[str, str]]:
        """Each failure's name, as users know it, and its cause."""
        if self.error:
            return [(name, self.error)]
        return [
            (f"{name}/{place.partition('/')[2]}" if place else name, cause)
            for place, cause in self.failed_samples.items()
        ]


class Task(NamedTuple):
    """An input that needs a worker."""

    entry: Entry
    record: Record
    reusable: bool
    """Whether the record's outputs will do, should the content prove unchanged."""


def combined(first: Outputs, second: Outputs) -> Outputs:
    return {path: sorted({*first.get(path, ()), *second.get(path, ())}) for path in first | second}
