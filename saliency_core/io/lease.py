"""One run at a time in a folder, with no lock that outlives a crash.

A local folder is held by a lock that the kernel drops with the process. Elsewhere the holder keeps
rewriting a file, and a newcomer watches it: a change means a live run, and a whole lease without
one means a dead run. No clocks are compared.
"""

import fcntl
import logging
import os
import random
import secrets
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from saliency_core.errors import SaliencyError, StorageError, UsageError
from saliency_core.io import files, listing, urls
from saliency_core.io.documents import read_document, write_document

STATE_FOLDER = ".saliency"
"""What `predict` and `extract` keep in their folder, and by which such a folder is known."""
STATE_VERSION = 2

_BEATS_PER_LEASE = 16

log = logging.getLogger(__name__)


def state_url(folder: str, *names: str) -> str:
    """Where runs into `folder` keep what they know."""
    return urls.join(folder, STATE_FOLDER, *names)


@dataclass(frozen=True)
class Permit:
    """What a worker shows before it changes the folder, for it may have outlived its run."""

    folder: str
    token: str
    run: int
    """Higher than that of every earlier run in the folder."""

    def confirm(self) -> None:
        holder = _holder(self.folder)
        if holder is None:
            raise SaliencyError(f"This run's state is not in {urls.display(self.folder)}.")
        if holder["token"] != self.token:
            raise SaliencyError(f"Another run has taken over {urls.display(self.folder)}.")


class Lease:
    """Entering raises UsageError while another run holds the folder."""

    def __init__(self, folder: urls.Location) -> None:
        self.folder = urls.absolute(folder)
        self.permit = Permit(self.folder, secrets.token_hex(8), time.time_ns())
        self._seconds = float(os.environ.get("SALIENCY_LEASE_SECONDS", "40"))
        self._beat_url = state_url(self.folder, "leases", f"{self.permit.token}.json")
        self._who = f"process {os.getpid()} on {socket.gethostname()}"
        self._release = ExitStack()

    def __enter__(self) -> Self:
        found = files.stat(self.folder)
        if found is not None and not found.is_dir:
            raise UsageError(f"{urls.display(self.folder)} is a file, not a folder.")
        _holder(self.folder)  # refuses a newer format before anything is written
        with ExitStack() as release:
            locked = self._lock(release)
            if not locked:
                release.callback(self._withdraw)
                self._take_turn()
            self.follow((_holder(self.folder) or {}).get("run", 0), announce=True)
            if not locked:
                self._keep_beating(release)
            self._release = release.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._release.close()

    def follow(self, run: int, announce: bool = False) -> None:
        """Make this run's number higher than `run`, whatever the clocks say."""
        if announce or self.permit.run <= run + 1:
            # The number in between is for what this run has to record of the earlier ones.
            self.permit = replace(self.permit, run=max(self.permit.run, run + 2))
            holder = {"token": self.permit.token, "run": self.permit.run, "who": self._who}
            url = state_url(self.folder, "holder.json")
            write_document(url, format_version=STATE_VERSION, **holder)

    def confirm(self) -> None:
        """Raise if this run was given up for dead, say after a long outage."""
        self.permit.confirm()

    def _lock(self, release: ExitStack) -> bool:
        """Take the kernel's lock. False where there is none, as on some cluster file systems."""
        if not urls.is_local(self.folder):
            return False
        path = Path(state_url(self.folder, "lock"))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = release.enter_context(path.open("ab"))
        except OSError as error:
            raise UsageError(f"Cannot write to {self.folder}: {urls.describe(error)}.") from None
        for _ in range(10):  # `status` holds the lock for an instant
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
            except OSError:
                return False
            else:
                return True
        raise self._refusal(_holder(self.folder))

    def _take_turn(self) -> None:
        # Whoever writes first and then sees nobody else is alone. Two who see each other retry.
        while True:
            self._outwait_others()
            self._beat()
            if _beats(self.folder).keys() <= {self._beat_url}:
                return
            files.remove(self._beat_url)
            time.sleep(random.uniform(0, 1))

    def _outwait_others(self) -> None:
        first = _beats(self.folder)
        if not first:
            return
        seconds = max(beat["seconds"] for beat in first.values())
        deadline = time.monotonic() + seconds
        log.warning("Waiting up to %.0f s to see whether an earlier run is still alive.", seconds)
        while time.monotonic() < deadline:
            time.sleep(seconds / _BEATS_PER_LEASE / 2)
            now = _beats(self.folder)
            for url, beat in now.items():
                if beat != first.get(url):
                    raise self._refusal(beat)
            if not now:
                return
        for url in first:
            files.remove(url)

    def _keep_beating(self, release: ExitStack) -> None:
        stop = threading.Event()

        def beat() -> None:
            while not stop.wait(self._seconds / _BEATS_PER_LEASE):
                with suppress(SaliencyError):  # the run meets the same trouble, and reports it
                    self.confirm()
                    if not stop.is_set():
                        self._beat()

        thread = threading.Thread(target=beat, name="lease", daemon=True)
        thread.start()
        release.callback(thread.join, 1)
        release.callback(stop.set)

    def _beat(self) -> None:
        write_document(self._beat_url, who=self._who, seconds=self._seconds, time=time.time())

    def _withdraw(self) -> None:
        def remove() -> None:
            with suppress(StorageError):
                files.remove(self._beat_url)

        # During an outage the run must still end promptly. The lease then lapses by itself.
        thread = threading.Thread(target=remove, daemon=True)
        thread.start()
        thread.join(3)

    def _refusal(self, holder: dict[str, Any] | None) -> UsageError:
        who = f" ({holder['who']})" if holder else ""
        return UsageError(f"Another run{who} is writing to {urls.display(self.folder)}.")


def is_held(folder: str) -> bool:
    """Whether a run seems to be alive in the folder. For display only."""
    if urls.is_local(folder):
        try:
            with Path(state_url(folder, "lock")).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False
        except OSError as error:
            if isinstance(error, BlockingIOError):
                return True
    return any(time.time() < beat["time"] + beat["seconds"] for beat in _beats(folder).values())


def _holder(folder: str) -> dict[str, Any] | None:
    return read_document(state_url(folder, "holder.json"), STATE_VERSION)


def _beats(folder: str) -> dict[str, dict[str, Any]]:
    listed = listing.list_dir(state_url(folder, "leases"))
    beats = {found.url: read_document(found.url) for found in listed if found.name.endswith("json")}
    return {url: beat for url, beat in beats.items() if beat is not None}
