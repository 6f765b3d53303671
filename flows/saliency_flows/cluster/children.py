"""Helper processes that cannot outlive this one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

from saliency_core.errors import SaliencyError
from saliency_core.io import urls
from saliency_core.io.failures import failing
from saliency_flows.cluster import keeper

T = TypeVar("T")

_START_SECONDS = 300
_TAIL_BYTES = 1500


class ChildProcess:
    """A command that ends, with its descendants, when this object closes or this process dies.

    Then `cleanup` runs and the folder `scratch` is removed. Ctrl-C does not reach the command.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        *,
        scratch: Path,
        env: Mapping[str, str] | None = None,
        cleanup: Sequence[str] = (),
    ) -> None:
        self._name = name
        with failing("write", "the temporary folder (TMPDIR)"):
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        orders = {"command": command, "scratch": str(scratch), "cleanup": cleanup}
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, json.dumps(orders)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # a slow cleanup goes on by itself
            self._keeper.wait(10)
        self._log.close()

    @property
    def alive(self) -> bool:
        return self._keeper.poll() is None

    def wait_for(self, ready: Callable[[], T | None]) -> T:
        """The first true value of `ready`, unless the command ends or stalls before that."""
        deadline = time.monotonic() + _START_SECONDS
        while not (value := ready()):
            if not self.alive or time.monotonic() > deadline:
                raise SaliencyError(f"{self._name} did not start.{self.log_tail()}")
            time.sleep(0.1)
        return value

    def log_tail(self) -> str:
        """The end of the command's output, to follow an error message."""
        log = self._log.fileno()
        tail = os.pread(log, _TAIL_BYTES, max(0, os.fstat(log).st_size - _TAIL_BYTES))
        text = urls.display(tail.decode(errors="replace")).strip()
        return f" Its log ends:\n{text}" if text else ""


def temporary_folder() -> Path:
    with failing("write", "the temporary folder (TMPDIR)"):
        return Path(tempfile.mkdtemp(prefix="saliency-"))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that is removed even after `kill -9`."""
    folder = temporary_folder()
    with ChildProcess("A temporary folder", [], scratch=folder):
        yield folder
