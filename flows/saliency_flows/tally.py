"""Whether so many photos have failed that a run must be called a failure."""

from typing import NamedTuple

MAX_FAILED_SHARE = 0.5


class Tally(NamedTuple):
    """The photos of one step."""

    computed: int
    reused: int
    new_failed: int
    known_failed: int = 0
    """Those that failed in an earlier run too. They were reported then."""

    def fault(self, max_share: float) -> str:
        """Why this fails the run, or nothing."""
        tried = self.computed + self.new_failed
        if self.new_failed and not self.computed:
            return f"Every photo that this run tried has failed ({tried:,})."
        if self.known_failed and not (self.computed or self.reused):
            return f"No photo has a result: all {self.known_failed:,} failed before too."
        if self.new_failed > max_share * tried:
            return (
                f"{self.new_failed:,} of the {tried:,} photos that this run tried have failed, "
                f"which is more than {100 * max_share:g}%."
            )
        return ""
