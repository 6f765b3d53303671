"""The functions that Dask runs: a whole shard, or a batch's trees, backbone and contrasts."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from distributed import get_worker

from saliency_core.errors import DeviceLost, PictureError, SaliencyError
from saliency_core.features.device import resolve_device
from saliency_flows.cluster import watchdog
from saliency_flows.cluster.jobs import FirstStep, Job, PhotoJob, Result, Work

P = ParamSpec("P")
T = TypeVar("T")

_KEPT_BYTES = 256 << 20
_BYTES_FOR_DEVICE = 600_000

approved: set[str] = set()
"""The tokens of the jobs that this process was asked about, and can do."""


class NotApproved(Exception):
    """The task went to a worker that has only just joined."""


@dataclass(frozen=True, repr=False)  # Dask logs a failed task's arguments, and URLs hold secrets
class Call:
    job: Job
    shard: Any
    device: str
    photo_seconds: float
    approval: str = ""
    """Where any worker may take the task: the token that one must have been approved for."""


class Done(NamedTuple, Generic[Result]):
    result: Result
    crashed: int = 0
    """How many photos were set aside for ending their process."""
    all_crashed: bool = False


class TimedWork(Work):
    """Gives each photo a time limit."""

    def __init__(self, call: Call, worker: str = "", device: str | None = None) -> None:
        super().__init__(resolve_device(device or call.device), worker)
        self._seconds = call.photo_seconds

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        with watchdog.deadline(self._seconds), super().guard(name):
            yield


@dataclass(repr=False)
class Batch:
    """A shard's photos after their first step."""

    call: Call
    items: list[Any] = field(default_factory=list)
    for_device: dict[int, object] = field(default_factory=dict)
    failed: dict[int, PictureError] = field(default_factory=dict)
    kept: dict[int, object] = field(default_factory=dict)
    """Most of the bytes. They stay on this worker, and are made again where they are missed."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"kept": {}}

    def __sizeof__(self) -> int:
        return _BYTES_FOR_DEVICE * len(self.items)

    @property
    def job(self) -> PhotoJob:
        assert isinstance(self.call.job, PhotoJob)
        return self.call.job


def task(function: Callable[P, T]) -> Callable[P, T | SaliencyError]:
    """A SaliencyError is passed on as a value, so that Dask logs no traceback for it."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T | SaliencyError:
        try:
            earlier = (each for each in args if isinstance(each, SaliencyError))
            return next(earlier, None) or function(*args, **kwargs)
        except SaliencyError as error:
            return error.with_traceback(None)
        except DeviceLost:
            # CUDA stays broken in this process. The worker's nanny starts another.
            traceback.print_exc(file=sys.__stderr__)
            os._exit(1)

    return run


@task
def whole_shard(call: Call) -> Done:
    if call.approval and call.approval not in approved:
        raise NotApproved
    work = TimedWork(call, get_worker().address)
    if work.device == "cuda" and isinstance(call.job, PhotoJob):
        batch = _trees(call)
        return _contrasts(batch, _backbone(batch))
    return Done(call.job.run(call.shard, work))


def _trees(call: Call) -> Batch:
    batch, work, held = Batch(call), TimedWork(call, device="cpu"), 0
    for index, item in enumerate(batch.job.read(call.shard)):
        batch.items.append(item)
        segmented = _attempt(batch, item, work, batch.job.segment, item)
        if isinstance(segmented, PictureError):
            batch.failed[index] = segmented
        elif segmented:
            batch.for_device[index] = segmented.for_device
            if (held := held + segmented.kept_bytes) <= _KEPT_BYTES:
                batch.kept[index] = segmented.kept
    return batch


def _backbone(batch: Batch) -> dict[int, Any]:
    job, work, inputs = batch.job, TimedWork(batch.call), batch.for_device
    with suppress(PictureError), work.guard("a batch"):
        deep = job.backbone(list(inputs.values()), work.device) if inputs else []
        return dict(zip(inputs, deep, strict=True))

    def alone(index: int) -> Any:
        return job.backbone([inputs[index]], work.device)[0]

    return {index: _attempt(batch, batch.items[index], work, alone, index) for index in inputs}


def _contrasts(batch: Batch, deep: dict[int, Any]) -> Done:
    job, work = batch.job, TimedWork(batch.call, device="cpu")

    def finish(index: int) -> Any:
        item, kept = batch.items[index], batch.kept.pop(index, None)
        if kept is None and isinstance(again := job.segment(item), FirstStep):
            kept = again.kept
        return job.finish(item, kept, deep[index])

    def outcome(index: int, item: Any) -> Any:
        if index not in deep or isinstance(deep[index], PictureError):
            return deep.get(index) or batch.failed.get(index)
        return _attempt(batch, item, work, finish, index)

    outcomes = ((item, outcome(index, item)) for index, item in enumerate(batch.items))
    return Done(job.commit(batch.call.shard, outcomes))


def _attempt(
    batch: Batch, item: Any, work: Work, step: Callable[[Any], T], given: Any
) -> T | PictureError:
    try:
        with work.guard(batch.job.name(item)):
            return step(given)
    except PictureError as error:
        return PictureError(*error.args)


@task
def trees(call: Call) -> Batch:
    return _trees(call)


@task
def backbone(batch: Batch) -> dict[int, Any]:
    return _backbone(batch)


@task
def contrasts(batch: Batch, deep: dict[int, Any]) -> Done:
    return _contrasts(batch, deep)
