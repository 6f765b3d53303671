"""Feeds a job's shards to Dask workers, a few at a time, whatever happens to the workers.

Each shard is pinned to one worker. So the runner, not the scheduler, decides what follows a death,
GPU workers get no CPU work, and a cluster that belongs to someone else needs no labels from us.
"""

import os
import time
import uuid
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic

from distributed import KilledWorker

from saliency_core.errors import SaliencyError
from saliency_flows.cluster.blame import Record, everything_crashes
from saliency_flows.cluster.jobs import Job, Result, Shard
from saliency_flows.cluster.roster import Roster
from saliency_flows.cluster.sites import Site
from saliency_flows.cluster.tasks import Assignment, run_shard
from saliency_flows.console import say

_REFRESH_SECONDS = 0.5
_QUIET_SECONDS = 10
_TRACES = "saliency-traces"
_LOST = object()


@dataclass
class Parcel:
    """A shard on its way."""

    shard: Any
    size: int
    record: Record = field(default_factory=Record)
    worker: str = ""
    key: str = ""


class Runner(Generic[Shard, Result]):
    def __init__(
        self,
        site: Site,
        job: Job[Shard, Result],
        shards: Iterable[Shard],
        total: int,
        device: str,
        known_crashes: int,
    ) -> None:
        self._site = site
        self._job = job
        self._roster = Roster(site, job, device)
        self._fresh = (Parcel(shard, job.size(shard)) for shard in shards)
        self._next = next(self._fresh, None)
        self._unsent = total
        self._again: deque[Parcel] = deque()
        self._flying: dict[Future[Any], Parcel] = {}
        self._photo_seconds = float(os.environ.get("SALIENCY_PHOTO_SECONDS", "300"))
        self._refreshed = 0.0
        self._culprits = -known_crashes  # only new ones suggest a fault elsewhere
        self._finished = 0

    def start(self) -> str:
        """Wait for workers that can do the job, and say what they are."""
        self._await_workers()
        return self._roster.describe()

    def results(self) -> Iterator[tuple[int, Result]]:
        """Each shard's size and result, in the order in which they finish."""
        try:
            self._send()
            while self._flying or self._again or self._next:
                wait(self._flying, timeout=_REFRESH_SECONDS, return_when=FIRST_COMPLETED)
                arrived = self._collect()
                self._send()  # first, so that workers are busy while the caller is
                yield from arrived
        finally:
            for future in self._flying:
                future.cancel()

    def _await_workers(self) -> None:
        started, said = time.monotonic(), False
        while True:
            self._roster.refresh()
            if self._roster.posts():
                self._refreshed = time.monotonic()
                return
            waited = time.monotonic() - started
            lack = f"{self._roster.lacking} on {self._site.description}"
            if waited > self._site.patience:
                raise SaliencyError(
                    f"There has been no {lack} for {waited:.0f} s.{self._site.last_words()}"
                )
            if waited > _QUIET_SECONDS and not said:
                said = True
                say(f"Waiting for a {lack}.")
            time.sleep(0.1)

    def _collect(self) -> list[tuple[int, Result]]:
        done = [future for future in self._flying if future.done()]
        lost = [future for future in done if future.result() is _LOST]
        if lost or time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            self._await_workers()
        arrived = []
        for future, parcel in list(self._flying.items()):
            if future in done and future not in lost:
                if isinstance(result := future.result(), SaliencyError):
                    raise result
                self._finished += parcel.size - len(parcel.record.culprits)
                arrived.append((self._flying.pop(future).size, result))
            elif future in lost or parcel.worker not in self._roster.present:
                future.cancel()
                self._try_again(self._flying.pop(future))
        return arrived

    def _try_again(self, parcel: Parcel) -> None:
        record, known = parcel.record, len(parcel.record.culprits)
        record.lost_worker(self._site.client.get_metadata([_TRACES, parcel.key], None))
        self._culprits += len(record.culprits) - known
        if record.hopeless or everything_crashes(self._culprits, self._finished):
            raise SaliencyError(
                f"Workers on {self._site.description} keep dying, and no one photo is the cause. "
                f"They may lack memory or time.{self._site.last_words()}"
            )
        self._again.append(parcel)

    def _send(self) -> None:
        posts = self._roster.posts()
        load = Counter(parcel.worker for parcel in self._flying.values())
        reserved = {parcel.worker for parcel in self._flying.values() if parcel.record.traced}
        # A traced shard needs a worker to itself, so the least busy ones are left to run dry.
        free = deque(sorted(posts.keys() - reserved, key=lambda address: load[address]))
        for _ in range(min(len(self._again), len(free))):
            if not load[address := free.popleft()]:
                self._submit(self._again.popleft(), address, posts[address][1])
        slots = sum(threads for threads, _ in posts.values())
        for depth in (1, 2):
            for address in free:
                threads, device = posts[address]
                while self._next and load[address] < depth * threads:
                    # Near the end, a shard waits here for whichever worker is free first.
                    if depth == 2 and self._unsent <= 2 * slots * self._next.size:
                        return
                    load[address] += 1
                    self._unsent -= self._next.size
                    self._submit(self._next, address, device)
                    self._next = next(self._fresh, None)

    def _submit(self, parcel: Parcel, address: str, device: str) -> None:
        parcel.worker, parcel.key = address, f"{self._job.label.lower()}-{uuid.uuid4().hex}"
        assignment = Assignment(
            self._job,
            parcel.shard,
            device,
            self._photo_seconds,
            frozenset(parcel.record.culprits),
            [_TRACES, parcel.key] if parcel.record.traced else None,
        )
        self._flying[self._site.call(self._fly(assignment, parcel.key, address))] = parcel

    async def _fly(self, assignment: Assignment, key: str, address: str) -> Any:
        if self._site.client.status != "running":
            return _LOST
        future = self._site.client.submit(run_shard, assignment, key=key, workers=[address])
        try:
            return await future
        except (KilledWorker, CancelledError):
            return _LOST
        finally:
            future.release()
