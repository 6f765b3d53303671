"""Keeps a window of a job's shards with Dask's scheduler, which places them."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from distributed import KilledWorker

from saliency_core.errors import SaliencyError
from saliency_flows.cluster import on_worker
from saliency_flows.cluster.backends import Backend
from saliency_flows.cluster.host import GPU
from saliency_flows.cluster.isolation import KEEP_DYING, isolated_shard
from saliency_flows.cluster.jobs import Job, PhotoJob, Routed
from saliency_flows.cluster.on_worker import Call, Done
from saliency_flows.cluster.workers import Workers
from saliency_flows.console import say

_SHARDS_A_THREAD = 2
_REFRESH_SECONDS = 0.5
_QUIET_SECONDS = 10
_ASK_SECONDS, _PAUSE_SECONDS = 3, 12
_MOST_LOSSES = 6
_CRASHES_IN_A_ROW = 20


@dataclass
class _Attempt:
    shard: Routed
    losses: int = 0
    """How many workers were lost with this shard on them."""
    needs: list[list[str]] = field(default_factory=list)
    """For each of its tasks, the workers that may run it, unless any may."""
    confined: bool = False


class _Task(NamedTuple):
    name: str
    function: Callable[..., Any]
    options: dict[str, Any]
    call: Call | None = None


class Dispatcher:
    def __init__(self, backend: Backend, job: Job, device: str, known_crashes: int = 0) -> None:
        self.lost_workers = False
        self._backend, self._job = backend, job
        self._workers = Workers(backend, job, device)
        self._flying: dict[Future[Any], _Attempt] = {}
        self._arrived: SimpleQueue[Future[Any]] = SimpleQueue()
        self._again: deque[_Attempt] = deque()
        self._photo_seconds = float(os.environ.get("SALIENCY_PHOTO_SECONDS", "300"))
        self._numbers = count()
        self._crashes = -known_crashes  # only new ones suggest a fault elsewhere
        self._any_worked = False
        self._refreshed = 0.0
        self._active = self._asked = time.monotonic()
        """When a task was last known to run, and when the scheduler was last asked."""

    def start(self) -> Workers:
        """Wait for workers that can do the job."""
        started, said = time.monotonic(), False
        while True:
            self._workers.refresh()
            self._refreshed = time.monotonic()
            if self._workers.for_shards:
                return self._workers
            waited = self._refreshed - started
            lack = f"{self._workers.lacking} on {self._backend.description}"
            if waited > self._backend.patience:
                raise SaliencyError(
                    f"There has been no {lack} for {waited:.0f} s.{self._backend.log_tail()}"
                )
            if waited > _QUIET_SECONDS and not said:
                said = True
                say(f"Waiting for a {lack}.")
            time.sleep(0.1)

    def results(self, shards: Iterable[Routed | None]) -> Iterator[tuple[Routed, Any]]:
        """Each shard with its result, as they finish. None means: no more until one has."""
        fresh = iter(shards)
        try:
            while self._fill(fresh):
                yield from self._collect()
        finally:
            for future in self._flying:
                future.cancel()

    def _fill(self, fresh: Iterator[Routed | None]) -> bool:
        while len(self._flying) < _SHARDS_A_THREAD * self._workers.threads:
            if not self._again and (shard := next(fresh, None)):
                self._again.append(_Attempt(shard))
            if not self._again:
                break
            attempt = self._again.popleft()
            future = self._backend.call(self._run(self._tasks(attempt)))
            self._flying[future], self._active = attempt, time.monotonic()
            future.add_done_callback(self._arrived.put)
        return bool(self._flying)

    def _collect(self) -> Iterator[tuple[Routed, Any]]:
        done = None
        with suppress(Empty):
            future = self._arrived.get(timeout=_REFRESH_SECONDS)
            attempt, self._active = self._flying.pop(future, None), time.monotonic()
            if attempt and not attempt.needs and future.exception():
                # A worker that has just joined may have had it, and may even lack our code.
                attempt.confined = True
                self._again.append(attempt)
            elif attempt and (done := future.result()) is None:
                self._lose(attempt)
                self._refreshed = 0
        if isinstance(done, SaliencyError):
            raise done
        if time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._look_at_workers()
        if done and attempt:
            self._any_worked |= not done.all_crashed
            self._crashes += done.crashed
            if self._crashes >= _CRASHES_IN_A_ROW and not self._any_worked:
                raise self._dying()
            yield attempt.shard, done.result

    def _look_at_workers(self) -> None:
        """Dask would wait for ever with a task whose workers have all gone."""
        present = self.start().present
        for future, attempt in list(self._flying.items()):
            if any(present.isdisjoint(allowed) for allowed in attempt.needs) and future.cancel():
                self._lose(self._flying.pop(future))
        if self._flying and time.monotonic() - max(self._active, self._asked) > _ASK_SECONDS:
            self._end_any_stall()

    def _end_any_stall(self) -> None:
        """Dask would also wait for ever with tasks that no worker starts."""
        busy, paused = self._workers.activity()
        self._asked = time.monotonic()
        if busy:
            self._active = self._asked
        idle = self._asked - self._active
        if paused and idle > _PAUSE_SECONDS:
            self._workers.leave_out(paused)
            for future in [each for each in self._flying if each.cancel()]:
                self._again.append(replace(self._flying.pop(future), confined=True))
        elif idle > max(self._backend.patience, 2 * _PAUSE_SECONDS):
            raise SaliencyError(
                f"No worker on {self._backend.description} has started a task for {idle:.0f} s, "
                f"though some are waiting. See the scheduler's log.{self._backend.log_tail()}"
            )

    def _lose(self, attempt: _Attempt) -> None:
        self.lost_workers = True
        attempt.losses += 1
        self._again.append(attempt)
        if attempt.losses >= _MOST_LOSSES:
            self.start()  # the scheduler itself may be what was lost
            raise self._dying()

    def _dying(self) -> SaliencyError:
        place = self._backend.description
        need = f"Each needs a limit of about {self._workers.needed_memory:,} MiB."
        return SaliencyError(f"Workers on {place} {KEEP_DYING} {need}{self._backend.log_tail()}")

    def _tasks(self, attempt: _Attempt) -> list[_Task]:
        """One task or, with GPU workers, three, of which each takes the earlier ones' results."""
        workers, (job, shard, near) = self._workers, attempt.shard
        cpus = [near] if near and near in workers.for_shards else workers.for_shards
        gpus, apart = workers.for_backbone, workers.for_backbone is not workers.for_shards
        deep = isinstance(job, PhotoJob) and job.uses_backbone
        call = Call(job, shard, workers.device if deep else "cpu", self._photo_seconds)
        label = job.label.lower().replace(" ", "_")
        on_gpu = {"workers": gpus, "resources": {GPU: 1}, "priority": 1}
        # A GPU worker takes many shards with it, and most of them need only another try.
        if attempt.losses > (apart and deep):
            tasks = [
                _Task(
                    "isolated",
                    isolated_shard,
                    on_gpu if apart and deep else {"workers": cpus},
                    call,
                )
            ]
        elif apart and deep:
            tasks = [
                _Task("trees", on_worker.trees, {"workers": cpus}, call),
                _Task("backbone", on_worker.backbone, on_gpu),
                _Task(
                    "contrasts", on_worker.contrasts, {"workers": workers.for_shards, "priority": 2}
                ),
            ]
        elif workers.all_alike and not (near or attempt.confined):
            call = replace(call, approval=workers.token if self._backend.remote else "")
            tasks = [_Task(label, on_worker.whole_shard, {}, call)]
        else:
            tasks = [_Task(label, on_worker.whole_shard, {"workers": cpus}, call)]
        attempt.needs = [task.options["workers"] for task in tasks if task.options]
        return tasks

    async def _run(self, tasks: list[_Task]) -> Done | SaliencyError | None:
        """None if a worker was lost. This runs on the client's loop, so it can be given up."""
        client, number = self._backend.client, next(self._numbers)
        if client.status != "running":
            return None
        futures: list[Any] = []
        try:
            for name, function, options, call in tasks:
                # Keys of one group: the scheduler remembers every group for good.
                key = (f"{name}-{self._workers.token}", number)
                futures.append(
                    client.submit(function, *([call] if call else futures), key=key, **options)
                )
            return await futures[-1]
        except (KilledWorker, CancelledError):
            return None
        finally:
            for future in futures:
                future.release()
