"""The places where workers run: this machine, or a Dask cluster that someone else started."""

import asyncio
import json
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import dask
from distributed import Client, Security
from distributed.utils import silence_logging_cmgr

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.io import urls
from saliency_core.io.failures import failing
from saliency_flows.cluster import host
from saliency_flows.cluster.children import ChildProcess, temporary_folder
from saliency_flows.cluster.sizing import Size

T = TypeVar("T")

_SILENCE_SECONDS = 60
# For debugging, Dask keeps the last 1,000 messages of every connection, and with them our shards.
_KEPT_MESSAGES = 2

WORKER_ENVIRONMENT = {
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "NUMBA_NUM_THREADS": "1",
    # Dask's threshold of 64 kB hands every array back to the kernel, to be faulted in again.
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    # Each of these wakes a thread many times a second, which takes the GIL from the work.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH": str(_KEPT_MESSAGES),
}


class _Client(Client):
    def start(self, **options: Any) -> None:
        """Dask leaves a failed client to the garbage collector, where it can block the next one."""
        try:
            super().start(**options)
        except BaseException:
            with suppress(OSError):
                self.close(timeout=2)
            self._loop_runner.stop()
            raise


class Backend:
    """A connected Dask client, and what is known about its workers before they appear."""

    client: Client
    description: str
    size: Size | None = None
    """The workers that were asked for, where we start them."""
    dashboard: str | None = None
    remote = True
    """Whether workers may lack our code, the data or the weights."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def open(self) -> None:
        # Dask logs a traceback for each lost connection. We say what it means instead.
        self._stack.enter_context(silence_logging_cmgr(logging.CRITICAL + 1))
        self._stack.enter_context(
            dask.config.set({"distributed.admin.low-level-log-length": _KEPT_MESSAGES})
        )
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stack.close()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Run on the client's event loop. Unlike Dask's blocking calls, this can be given up."""
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(coroutine, loop.asyncio_loop)

    def ask(self, question: Callable[[], Awaitable[T]]) -> T:
        """The scheduler's answer. Without one, it is taken for lost."""

        async def asked() -> T:
            return await question()

        deadline = time.monotonic() + _SILENCE_SECONDS
        if self.client.status == "running":
            answer = self.call(asked())
            while self.client.status == "running" and time.monotonic() < deadline:
                if wait([answer], timeout=0.2).done:
                    if answer.exception() is None:
                        return answer.result()
                    break
            answer.cancel()
        raise SaliencyError(
            f"Lost the Dask scheduler on {self.description}. "
            "Finished work is kept, and the same command goes on from there."
        )

    def tend(self, workers: Iterable[str]) -> None:
        """Called often while a job runs, with the workers' names, to replace any that have gone."""

    @property
    def patience(self) -> float:
        """Seconds to wait while there is no worker to do the job."""
        return float(os.environ.get("SALIENCY_WAIT_SECONDS", "120"))

    def log_tail(self) -> str:
        """Whatever may explain why workers have gone, to follow an error message."""
        return ""

    def _start(self) -> None:
        raise NotImplementedError

    def _connect(self, address: str, security: Security | None = None) -> None:
        self.client = _Client(address, security=security, set_as_default=False)
        self._stack.callback(self._disconnect)

    def _disconnect(self) -> None:
        with suppress(OSError):  # a scheduler that has gone cannot say goodbye
            self.client.close(timeout=2)


class LocalBackend(Backend):
    description = "this machine"
    remote = False
    size: Size

    def __init__(self, cpus: int, gpus: list[str]) -> None:
        """`gpus` are what CUDA_VISIBLE_DEVICES must say to show each GPU worker its own."""
        super().__init__()
        self.size, self._gpus = Size(cpus, len(gpus)), gpus

    def log_tail(self) -> str:
        return self._host.log_tail()

    def _start(self) -> None:
        scratch = temporary_folder()
        with failing("write", scratch):
            host.write_credentials(scratch)
        orders = {"folder": str(scratch), "cpus": self.size.cpus, "gpus": self._gpus}
        self._host = self._stack.enter_context(
            ChildProcess(
                "The Dask scheduler",
                [sys.executable, "-P", "-m", host.__name__, json.dumps(orders)],
                scratch=scratch,
                env={
                    **WORKER_ENVIRONMENT,
                    "PYTHONPATH": os.pathsep.join(sys.path),
                    "DASK_LOGGING__DISTRIBUTED": "warning",
                    "DASK_TEMPORARY_DIRECTORY": str(scratch),
                },
            )
        )
        self._host.wait_for((scratch / "address").exists)
        address, self.dashboard = (scratch / "address").read_text().split()
        try:
            self._connect(address, host.credentials(scratch))
        except OSError as error:
            raise SaliencyError(f"The Dask scheduler did not start.{self.log_tail()}") from error


class ExistingBackend(Backend):
    """Dask's own settings say how to connect, TLS included."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address
        self.description = urls.display(address)

    def _start(self) -> None:
        try:
            self._connect(self._address)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = urls.describe(error.__cause__ or error)
            raise UsageError(
                f"Cannot reach a Dask scheduler at {self.description}: {cause}."
            ) from None
