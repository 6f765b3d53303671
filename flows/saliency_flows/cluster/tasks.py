"""What runs on a Dask worker."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import KilledWorker, Lock, get_client, get_worker
from distributed.utils import sync

from saliency_core.errors import PictureError, SaliencyError
from saliency_flows.cluster import watchdog
from saliency_flows.cluster.blame import CRASH, DEATHS_TO_CONVICT
from saliency_flows.cluster.host import GPU
from saliency_flows.cluster.jobs import Item, Job, Outcome, Work

ROUTED = "routed"
"""In place of a device: the backbone runs on whichever GPU worker is free."""

_BATCH_PHOTOS = 8
# Only large photos are this slow to prepare, and a batch holds their pixels.
_BATCH_SECONDS = 0.5


@dataclass(frozen=True, repr=False)  # Dask logs a failed task's arguments, and URLs hold secrets
class Assignment:
    job: Job
    shard: Any
    device: str
    photo_seconds: float
    culprits: frozenset[str]
    trace: list[str] | None
    """Where in the scheduler's metadata to note the photo in hand."""


@dataclass(frozen=True, repr=False)
class Batch:
    job: Job
    inputs: Sequence[Any]
    seconds: float


def run_shard(assignment: Assignment) -> Any:
    """The shard's result. A SaliencyError is returned, so that Dask logs no traceback for it."""
    # A traced shard keeps a local backbone inside the photo's guard, one photo at a time.
    batched = assignment.device == ROUTED or (assignment.device == "cuda" and not assignment.trace)
    work = (BatchedWork if batched else WatchedWork)(assignment)
    try:
        return assignment.job.run(assignment.shard, work)
    except SaliencyError as error:
        return error


def run_batch(batch: Batch) -> list[Any]:
    from saliency_core.features.device import resolve_device

    with watchdog.deadline(batch.seconds):
        return batch.job.deep(batch.inputs, resolve_device("auto"))


class WatchedWork(Work):
    """Gives each photo a time limit, and leaves a trace of it where asked."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment.job, assignment.device)
        self._assignment = assignment
        self._worker = get_worker()
        self._task = self._worker.state.tasks[self._worker.get_current_task()]

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        if self._task.state == "cancelled":  # Dask does not stop a task whose driver has gone
            raise SaliencyError("The run was stopped.")
        photo = ascii(name)  # a file's name need not be valid Unicode, and a message must
        if photo in self._assignment.culprits:
            raise PictureError(CRASH)
        self._note(photo)
        try:
            with watchdog.deadline(self._assignment.photo_seconds):
                yield
        finally:
            self._note(None)

    def _note(self, photo: str | None) -> None:
        if trace := self._assignment.trace:
            sync(self._worker.loop, self._worker.scheduler.set_metadata, keys=trace, value=photo)


class BatchedWork(WatchedWork):
    """Prepares the next batch while the GPU works on the last one."""

    def steps(
        self,
        items: Iterable[Item],
        name: Callable[[Item], str],
        prepare: Callable[[Item], tuple[Any, Any]],
        finish: Callable[[Item, Any, Any], Outcome],
    ) -> Iterator[tuple[Item, Outcome | PictureError]]:
        def attempt(step: Callable[..., Any], item: Item, *args: Any) -> Any:
            try:
                with self.guard(name(item)):
                    return step(item, *args)
            except PictureError as error:
                return PictureError(*error.args)

        def finished(
            batch: list[tuple[Item, Any]], wait: Callable[[], list[Any]]
        ) -> Iterator[tuple[Item, Outcome | PictureError]]:
            results = iter(wait())
            for item, prepared in batch:
                deep = prepared if isinstance(prepared, PictureError) else next(results)
                failed = isinstance(deep, PictureError)
                yield item, deep if failed else attempt(finish, item, prepared[0], deep)

        behind: Iterable[tuple[Item, Outcome | PictureError]] = ()
        for batch in _batches((item, attempt(prepare, item)) for item in items):
            inputs = [step[1] for _, step in batch if not isinstance(step, PictureError)]
            wait = self._start_deep(inputs) if inputs else list
            yield from behind
            behind = finished(batch, wait)
        yield from behind

    def _start_deep(self, inputs: list[Any]) -> Callable[[], list[Any]]:
        """Begin the middle step. The function returned waits for its results."""
        seconds = self._assignment.photo_seconds
        if self.device != ROUTED:
            results = run_batch(Batch(self.job, inputs, seconds))
            return lambda: results
        future = _send(Batch(self.job, inputs, seconds))

        def wait() -> list[Any]:
            try:
                return future.result()
            except KilledWorker:
                return [_alone(Batch(self.job, [one], seconds)) for one in inputs]

        return wait


def _batches(prepared: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    started = time.thread_time()
    for one in prepared:
        batch.append(one)
        if len(batch) == _BATCH_PHOTOS or time.thread_time() - started > _BATCH_SECONDS:
            yield batch
            batch, started = [], time.thread_time()
    if batch:
        yield batch


def _send(batch: Batch) -> Any:
    client = get_client()
    # Scattered from a worker, the batch stays here until the GPU worker fetches it directly.
    held = client.scatter(batch, hash=False)
    return client.submit(run_batch, held, key=f"deep-{uuid.uuid4().hex}", resources={GPU: 1})


def _alone(batch: Batch) -> Any:
    """Try one photo of a lost batch, while no other suspect is on a GPU."""
    with Lock("saliency-suspect"):
        # One more than on a CPU worker: a batch from elsewhere may still share the first try.
        for _ in range(DEATHS_TO_CONVICT + 1):
            try:
                return _send(batch).result()[0]
            except KilledWorker:
                continue
    return PictureError(CRASH)
