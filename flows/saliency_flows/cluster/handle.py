"""The handle through which a flow computes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from saliency_core.errors import DeviceLost, SaliencyError, UsageError
from saliency_core.features.device import resolve_device, usable_gpus
from saliency_core.io import urls
from saliency_core.io.batches import batched, in_threads
from saliency_flows.cluster import sizing
from saliency_flows.cluster.jobs import Job, Result, Routed, Shard, Work
from saliency_flows.cluster.sizing import Size
from saliency_flows.console import say
from saliency_flows.progress import progress

if TYPE_CHECKING:  # Dask is imported only once a job needs workers
    from saliency_flows.cluster.backends import Backend
    from saliency_flows.cluster.slurm_settings import SlurmSettings

T = TypeVar("T")
R = TypeVar("R")

_TINY_SECONDS = 2


class Cluster:
    """Where to compute. Nothing starts until a job needs it, and leaving `with` stops it.

    `address` is a Dask scheduler's, or a TOML file of Slurm jobs. Without one, workers start on
    this machine: `workers` of them, or as many as it can carry. A tiny job then needs none at all.
    """

    def __init__(
        self,
        address: str | os.PathLike[str] | None = None,
        *,
        workers: int | None = None,
        device: str = "auto",
    ) -> None:
        self.address = None if address is None else os.fspath(address)
        self.workers = workers
        self.device = device
        self.on_progress: Callable[[Job, int, int], None] | None = None
        """Told of a job, its units done and its total, at its start and after each shard."""
        self.lost_workers = False
        """Whether a worker has died with a shard, and may have left files half written."""
        self._announced = self._gpu_problem = ""
        self._found_device: str | None = None
        self._gpus: list[str] | None = None
        self._backend: Backend | None = None
        self._slurm: SlurmSettings | None = None
        self._check_options()

    def __repr__(self) -> str:
        address = self.address and urls.display(self.address)
        return f"Cluster({address!r}, workers={self.workers}, device={self.device!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop what this handle started. A later job starts it again."""
        backend, self._backend = self._backend, None
        if backend:
            backend.close()

    def map(
        self,
        job: Job[Shard, Result],
        shards: Iterable[Shard | Routed | None],
        total: int,
        *,
        isolate: bool = False,
        known_crashes: int = 0,
        device: str | None = None,
    ) -> Iterator[Result]:
        """Yield each shard's result as it arrives. `total` counts the units of all shards.

        Shards are drawn as they are needed, and None says that the next depends on a result.
        With `isolate`, even a tiny job gets a worker, so that a crash cannot end this process.
        `known_crashes` counts the photos that ended their workers in an earlier run too.
        """
        if not total:
            return
        routed = (x if x is None or isinstance(x, Routed) else Routed(job, x) for x in shards)
        place, results = self._start(
            job, routed, total, isolate, known_crashes, device or self.device
        )
        if place != self._announced:
            self._announced = place
            say(f"{job.label} on {place}.")
        units = 0.0
        self._report(job, 0, total)
        with progress(job.label, total, job.unit) as show:
            for (its_job, shard, _), result in results:
                units += its_job.units(shard, result)
                show(done := min(total, round(units)))
                self._report(job, done, total)
                yield result

    def map_items(self, job: Job[list[T], Result], items: Sequence[T]) -> Iterator[Result]:
        """Like `map`, with the items cut into shards here."""
        if items:
            yield from self.map(job, batched(items, self.shard_size(job, len(items))), len(items))

    def spread(self, call: Callable[[T], R], items: list[T]) -> Iterable[R]:
        """Make requests to remote storage: on the workers, if they are many and on a cluster."""
        if not self.address or len(items) < 2:
            return in_threads(call, items)
        from saliency_flows.cluster.dispatch import Dispatcher

        job = _Requests(call)
        dispatcher = Dispatcher(self._backend_for(job, len(items)), job, "cpu")
        size = -(-len(items) // dispatcher.start().threads)
        shards = (Routed(job, each) for each in enumerate(batched(items, size)))
        answers = dict(result for _, result in dispatcher.results(shards))
        return (answer for number in sorted(answers) for answer in answers[number])

    def worker_count(self, job: Job, total: int) -> int:
        if self._is_one_shard(job, total):
            return 1
        if self.address and not self._slurm:
            backend = self._backend_for(job, total)
            return max(1, sum(backend.ask(lambda: backend.client.nthreads()).values()))
        size = self._size(job, total)
        return size.cpus or size.gpus

    def shard_size(self, job: Job, total: int) -> int:
        """How many units to put in a shard, so that every worker is used and little is redone."""
        if total <= 1 or self._is_one_shard(job, total):
            return max(1, total)
        on_gpu = self._device_for(job) == "cuda"
        return sizing.shard_size(total, job.seconds_per_unit, self.worker_count(job, total), on_gpu)

    def backbone_device(self) -> str:
        """`cuda` if a backbone would run on GPUs, else `cpu`. It starts no worker."""
        if self.device != "auto":
            return self.device
        if not self.address or self._slurm:
            return "cuda" if (self._slurm.gpu if self._slurm else self._local_gpus()) else "cpu"
        from saliency_flows.cluster.dispatch import Dispatcher

        if self._found_device is None:
            job = _Requests(str, uses_backbone=True)
            workers = Dispatcher(self._backend_for(job, 1), job, "auto").start()
            self._found_device = "cpu" if workers.device == "cpu" else "cuda"
        return self._found_device

    def _device_for(self, job: Job) -> str:
        """Like `backbone_device`, but `cpu` for a job that cannot use this machine's GPUs."""
        device = self.backbone_device() if job.uses_backbone else "cpu"
        if device == "cpu" or self.address or not (problem := job.gpu_problem()):
            return device
        if self.device == "cuda":
            raise UsageError(f"The device is cuda, but {problem}.")
        if problem != self._gpu_problem:
            self._gpu_problem = problem
            say(f"Using the CPU: {problem}.")
        return "cpu"

    def _start(
        self,
        job: Job[Any, Result],
        shards: Iterator[Routed | None],
        total: int,
        isolate: bool,
        known_crashes: int,
        device: str,
    ) -> tuple[str, Iterator[tuple[Routed, Result]]]:
        """Where the job runs, in words, and its shards with their results."""
        if not self.address:
            job.get_ready("cpu" if device == "cpu" else self._device_for(job))
        if self._is_tiny(job, total) and not isolate:
            work = Work(self._device_for(job))
            return f"{work.device}, in this process", _run_here(shards, work)
        from saliency_flows.cluster.dispatch import Dispatcher

        backend = self._backend_for(job, total)
        # No worker of our own has a GPU unless it was started for one.
        device = "cpu" if backend.size and not backend.size.gpus else device
        dispatcher = Dispatcher(backend, job, device, known_crashes)

        def dispatched() -> Iterator[tuple[Routed, Result]]:
            yield from dispatcher.results(shards)
            self.lost_workers |= dispatcher.lost_workers

        return dispatcher.start().describe(), dispatched()

    def _report(self, job: Job, done: int, total: int) -> None:
        if self.on_progress:
            self.on_progress(job, done, total)

    def _check_options(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise UsageError(f"The device must be auto, cpu or cuda, not {self.device}.")
        if self.workers is not None and self.workers < 1:
            raise UsageError("There must be at least one worker.")
        if not self.address:
            if self.device == "cuda":
                resolve_device(self.device)
        elif self.workers:
            raise UsageError("--workers is for this machine, so it cannot go with --cluster.")
        elif self.address.lower().endswith(".toml"):
            from saliency_core.io.settings import load_toml
            from saliency_flows.cluster.slurm_settings import SlurmSettings

            self.address = urls.absolute(self.address)
            self._slurm = load_toml(self.address, SlurmSettings)
            if self.device == "cuda" and not self._slurm.gpu:
                raise UsageError(f"The device is cuda, but {self.address} has no [gpu] table.")
        elif not self.address.rpartition(":")[2].rstrip("/").isdigit():
            raise UsageError(
                "The cluster must be a scheduler's address, such as tcp://host:8786, "
                f"or a .toml file, not {urls.display(self.address)}."
            )

    def _is_tiny(self, job: Job, total: int) -> bool:
        if self.address or self.workers or self._backend:
            return False
        return total * job.seconds_per_unit <= _TINY_SECONDS

    def _is_one_shard(self, job: Job, total: int) -> bool:
        """With closer looks, even a few photos are seconds of work for one core."""
        return self._is_tiny(job, total) and not (
            job.uses_backbone and self._device_for(job) == "cpu"
        )

    def _local_gpus(self) -> list[str]:
        if self._gpus is None:
            indices, problem = usable_gpus()
            if problem:
                say(f"{'Passing over a GPU' if indices else 'Using the CPU'}: {problem}.")
            self._gpus = sizing.visible_gpus(indices)
        return self._gpus

    def _size(self, job: Job, total: int) -> Size:
        wants_gpu = job.uses_backbone and self.device != "cpu"
        if self._slurm:
            cpu, gpu = self._slurm.cpu, self._slurm.gpu
            gpus = gpu.jobs if gpu and (wants_gpu or not cpu) else 0
            return Size(cpu.jobs * cpu.cores if cpu else 0, gpus)
        gpus = len(self._local_gpus()) if self._device_for(job) == "cuda" else 0
        cpus = (
            self.workers
            or sizing.local_size(gpus, *sizing.this_machine(), job.worker_megabytes).cpus
        )
        shards = 1 if self._is_one_shard(job, total) else total
        return Size(min(cpus, shards), min(gpus, shards))

    def _backend_for(self, job: Job, total: int) -> Backend:
        from saliency_flows.cluster.backends import ExistingBackend, LocalBackend

        if self._backend and (have := self._backend.size):
            want = self._size(job, total)
            if want.cpus > have.cpus or want.gpus > have.gpus:
                self.close()
        if self._backend is None:
            backend: Backend
            if not self.address:
                cpus, gpus = self._size(job, total)
                backend = LocalBackend(cpus, (self._gpus or [])[:gpus])
            elif self._slurm:
                from saliency_flows.cluster.slurm import SlurmBackend

                folder = Path(self.address).parent / Path(self._slurm.folder).expanduser()
                backend = SlurmBackend(self._slurm, folder, self._size(job, total))
            else:
                backend = ExistingBackend(self.address)
            backend.open()
            self._backend = backend
            if backend.dashboard:
                say(f"Dask dashboard: {backend.dashboard}")
        return self._backend


def _run_here(shards: Iterator[Routed | None], work: Work) -> Iterator[tuple[Routed, Any]]:
    try:
        yield from ((each, each.job.run(each.shard, work)) for each in shards if each)
    except DeviceLost as error:
        raise SaliencyError(f"{error} Try again, or give --device cpu.") from None


@dataclass(frozen=True)
class _Requests(Job[tuple[int, list], tuple[int, list]]):
    call: Callable
    uses_backbone: bool = False
    label = "Listing"

    def run(self, shard: tuple[int, list], work: Work) -> tuple[int, list]:
        return shard[0], list(in_threads(self.call, shard[1]))
