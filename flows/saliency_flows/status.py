"""How far the last run in a folder has come. Reading it disturbs no run."""

from dataclasses import dataclass
from datetime import timedelta

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.io.lease import is_held, state_url
from saliency_core.io.status import RunStatus, read_status

_STATES = {
    "running": "is running",
    "finished": "has finished",
    "stopped": "stopped before its end; the same command goes on from here",
}


@dataclass
class Status(RunStatus):
    folder: str = ""
    state: str = ""
    """One of running, finished and stopped."""

    def describe(self) -> str:
        if self.stage is None:
            return f"{self.folder}: a run {_STATES[self.state]}. It has counted nothing yet."
        tars = f", and {self.tars_left:,} tars to finish" if self.tars_left else ""
        text = (
            f"{self.folder}: {self.stage} ({self.method}) {_STATES[self.state]}.\n"
            f"{self.done:,} done, {self.failed:,} failed, {self.left:,} left{tars}."
        )
        if self.rate and self.seconds_left is not None:
            left = timedelta(seconds=round(self.seconds_left))
            text += f"\n{self.rate:,.1f} photos a second, and about {left} to go."
        return text


def status(folder: urls.Location) -> Status:
    folder = urls.absolute(folder)
    shown = urls.display(folder)
    if not files.exists(state_url(folder)):
        raise UsageError(f"Neither predict nor extract has written to {shown}.")
    running = is_held(folder)
    found = Status(**vars(read_status(folder) or RunStatus()), folder=shown)
    found.finished &= not running
    found.state = "running" if running else "finished" if found.finished else "stopped"
    if not running:
        found.seconds_left = None
    return found
