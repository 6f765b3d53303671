"""Finding the photo that ends its worker, without accusing one that was merely there.

A shard that has lost a worker runs again in a child process, which notes each photo before it
touches it. If the child dies, the worker survives and reads the note.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import cloudpickle

from saliency_core.errors import PictureError, SaliencyError
from saliency_core.io.failures import failing
from saliency_flows.cluster.jobs import CRASH
from saliency_flows.cluster.on_worker import Call, Done, TimedWork, task

KEEP_DYING = "keep dying, and no one photo is the cause. They may lack memory or time."

_DEATHS_AT_A_PHOTO = 2
_DEATHS_ELSEWHERE = 3


@task
def isolated_shard(call: Call) -> Done | SaliencyError:
    deaths: Counter[str] = Counter()
    while deaths[""] < _DEATHS_ELSEWHERE:
        crashing = {
            photo for photo, count in deaths.items() if photo and count >= _DEATHS_AT_A_PHOTO
        }
        outcome = _in_child(call, crashing)
        if not isinstance(outcome, str):
            return outcome
        deaths[outcome] += 1
    raise SaliencyError(f"Workers {KEEP_DYING}")


def _in_child(call: Call, crashing: set[str]) -> Done | SaliencyError | str:
    """The shard's outcome, or else the photo at which the child died, if it was at one."""
    with (
        failing("write", "the temporary folder (TMPDIR)"),
        tempfile.TemporaryFile() as note,
        tempfile.TemporaryFile() as exchange,
    ):
        cloudpickle.dump((call, crashing), exchange)
        exchange.seek(0)
        files = note.fileno(), exchange.fileno()
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, files)],
            stdin=subprocess.PIPE,
            pass_fds=files,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        ) as child:
            died = child.wait()
        outcome = note if died else exchange
        outcome.seek(0)
        return outcome.read().decode() if died else pickle.load(outcome)


class _NotedWork(TimedWork):
    def __init__(self, call: Call, crashing: set[str], note: int) -> None:
        super().__init__(call)
        self._crashing, self._note = crashing, note
        self.survived = 0

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        photo = ascii(name)  # a file's name need not be valid Unicode
        if photo in self._crashing:
            raise PictureError(CRASH)
        os.pwrite(self._note, photo.encode(), 0)
        try:
            with super().guard(name):
                yield
        except SaliencyError:
            os.ftruncate(self._note, 0)
            raise
        os.ftruncate(self._note, 0)
        self.survived += 1


@task
def _noted(call: Call, crashing: set[str], note: int) -> Done:
    work = _NotedWork(call, crashing, note)
    call.job.warm_up(work.device)
    result = call.job.run(call.shard, work)
    return Done(result, len(crashing), bool(crashing) and not work.survived)


def _end_with_worker() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_worker, daemon=True).start()
    with os.fdopen(int(sys.argv[2]), "r+b") as file:
        call, crashing = pickle.load(file)
        done = _noted(call, crashing, int(sys.argv[1]))
        file.seek(0)
        cloudpickle.dump(done, file)
    os._exit(0)
