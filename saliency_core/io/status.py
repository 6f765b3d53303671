"""The counts that a run keeps up to date for `saliency status`."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.io import files
from saliency_core.io.documents import read_document, write_document
from saliency_core.io.lease import Lease, state_url

_SAVE_SECONDS = 1


@dataclass
class RunStatus:
    stage: str | None = None
    """None until the run has made its plan."""
    method: str | None = None
    """The model's id, or the digest of the features' recipe."""
    done: int = 0
    failed: int = 0
    left: int = 0
    tars_left: int = 0
    """The photos of a tar join `left` when it is opened."""
    rate: float | None = None
    """Photos a second."""
    seconds_left: float | None = None
    finished: bool = False

    def save(self, lease: Lease) -> None:
        write_document(_url(lease.folder), **vars(self))


def read_status(folder: str) -> RunStatus | None:
    fields = read_document(_url(folder))
    return RunStatus(**fields) if fields else None


@contextmanager
def planning(lease: Lease) -> Iterator[RunStatus | None]:
    """Yields the last run's status. The folder reads as unfinished, unless this run is refused."""
    last = read_status(lease.folder)
    RunStatus().save(lease)
    try:
        yield last
    except UsageError:
        if last:
            last.save(lease)
        else:
            files.remove(_url(lease.folder))
        raise


@contextmanager
def reporting(status: RunStatus, lease: Lease) -> Iterator[None]:
    """Keep the stored status current, and mark it finished if the block ends well."""
    status.save(lease)
    saved = dict(vars(status))

    def save() -> None:
        nonlocal saved
        if (now := dict(vars(status))) != saved:
            lease.confirm()
            status.save(lease)
            saved = now

    with repeating(save, _SAVE_SECONDS):
        yield
    status.finished, status.seconds_left = True, None
    status.save(lease)


@contextmanager
def repeating(call: Callable[[], object], seconds: float, share: float = 1) -> Iterator[None]:
    """Make a call now and then during the block, in a thread, for at most `share` of the time."""
    stop = threading.Event()

    def repeat() -> None:
        took = 0.0
        while not stop.wait(max(seconds, took / share - took)):
            start = time.monotonic()
            try:
                call()
            except Exception as error:
                # The run meets the same trouble with storage, and reports it.
                if not (isinstance(error, SaliencyError) or stop.is_set()):
                    raise
            took = time.monotonic() - start

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    patience: float | None = 1  # during an outage, a run that fails must still end promptly
    try:
        yield
        patience = None
    finally:
        stop.set()
        thread.join(patience)


def _url(folder: str) -> str:
    return state_url(folder, "progress.json")
