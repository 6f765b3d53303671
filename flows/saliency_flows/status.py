"""How far the last run in a folder has come. Reading it disturbs no run."""

from dataclasses import dataclass

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.io.lease import is_held, state_url
from saliency_core.ledger.progress import Progress, read_progress

_STATES = {
    "running": "is running",
    "finished": "has finished",
    "stopped": "stopped before its end; the same command goes on from here",
}


@dataclass(frozen=True)
class Status:
    folder: str
    state: str
    """One of running, finished and stopped."""
    stage: str | None = None
    """None until the first run has made its plan."""
    method: str | None = None
    done: int = 0
    failed: int = 0
    left: int = 0
    tars_left: int = 0

    def describe(self) -> str:
        if self.stage is None:
            return f"{self.folder}: a run {_STATES[self.state]}. It has counted nothing yet."
        tars = f", and {self.tars_left:,} tars" if self.tars_left else ""
        return (
            f"{self.folder}: {self.stage} ({self.method}) {_STATES[self.state]}.\n"
            f"{self.done:,} done, {self.failed:,} failed, {self.left:,} left{tars}."
        )


def status(folder: urls.Location) -> Status:
    folder = urls.absolute(folder)
    shown = urls.display(folder)
    if not files.exists(state_url(folder)):
        raise UsageError(f"Neither predict nor extract has written to {shown}.")
    running = is_held(folder)
    progress: Progress | None = read_progress(folder)
    counts = dict(vars(progress)) if progress else {}
    finished = counts.pop("finished", False)
    return Status(shown, "running" if running else "finished" if finished else "stopped", **counts)
