"""Finding the photo that ends its worker, without accusing one that was merely there."""

from collections import Counter
from dataclasses import dataclass, field

CRASH = "Crash: its worker died or hung on it, again and again."
DEATHS_TO_CONVICT = 2

_UNEXPLAINED_DEATHS = 6
_CULPRITS_IN_A_ROW = 20


@dataclass
class Record:
    """What one shard has been through.

    After its first lost worker a shard is traced: it runs alone on a worker, and tells the
    scheduler of each photo before touching it.
    """

    traced: bool = False
    culprits: set[str] = field(default_factory=set)
    _deaths_at: Counter[str] = field(default_factory=Counter)
    _unexplained: int = 0

    def lost_worker(self, at_photo: str | None) -> None:
        self.traced = True
        self._unexplained += 1
        if at_photo is not None:
            self._deaths_at[at_photo] += 1
            if self._deaths_at[at_photo] >= DEATHS_TO_CONVICT:
                self.culprits.add(at_photo)
                self._unexplained = 0

    @property
    def hopeless(self) -> bool:
        """Whether workers keep dying with no photo to blame."""
        return self._unexplained >= _UNEXPLAINED_DEATHS


def everything_crashes(culprits: int, finished: int) -> bool:
    """Whether so many photos crash, and none works, that the fault must lie elsewhere."""
    return culprits >= _CULPRITS_IN_A_ROW and finished == 0
