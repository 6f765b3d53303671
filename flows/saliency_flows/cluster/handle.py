"""The handle through which a stage computes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

from saliency_core.errors import UsageError
from saliency_core.features.device import gpu_count, resolve_device
from saliency_core.io import urls
from saliency_flows.cluster import sizing
from saliency_flows.cluster.jobs import Job, Result, Shard, Work
from saliency_flows.cluster.sizing import Crew
from saliency_flows.console import say
from saliency_flows.progress import progress

if TYPE_CHECKING:  # Dask is imported only once a job needs workers
    from saliency_flows.cluster.sites import Site
    from saliency_flows.cluster.slurm_settings import SlurmSettings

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
        self._announced = ""
        self._site: Site | None = None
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
        site, self._site = self._site, None
        if site:
            site.close()

    def shard_size(self, job: Job, total: int) -> int:
        """How many units to put in a shard, so that every worker is used and little is redone."""
        if total <= 1 or self._is_tiny(job, total):
            return max(1, total)
        if self.address and not self._slurm:
            workers = sum(self._site_for(job, total).client.nthreads().values())
        else:
            workers = sum(self._crew(job, total))
        return sizing.shard_size(total, job.seconds_per_unit, max(1, workers))

    def run(
        self,
        job: Job[Shard, Result],
        shards: Iterable[Shard],
        total: int,
        *,
        isolate: bool = False,
        known_crashes: int = 0,
    ) -> Iterator[Result]:
        """Yield each shard's result as it arrives. `total` counts the units of all shards.

        With `isolate`, even a tiny job gets a worker, so that a crash cannot end this process.
        `known_crashes` counts the photos that ended their workers in an earlier run too.
        """
        if not total:
            return
        results: Iterator[tuple[int, Result]]
        if self._is_tiny(job, total) and not isolate:
            device = resolve_device(self.device) if job.uses_backbone else "cpu"
            place = f"{device}, in this process"
            results = ((job.size(shard), job.run(shard, Work(job, device))) for shard in shards)
        else:
            from saliency_flows.cluster.runner import Runner

            site = self._site_for(job, total)
            # No worker of our own has a GPU unless it was started for one.
            device = "cpu" if site.crew and not site.crew.gpus else self.device
            runner = Runner(site, job, shards, total, device, known_crashes)
            place, results = runner.start(), runner.results()
        if place != self._announced:
            self._announced = place
            say(f"{job.label} on {place}.")
        done = 0
        self._report(job, done, total)
        with progress(job.label, total, job.unit) as show:
            for size, result in results:
                done += size
                show(done)
                self._report(job, done, total)
                yield result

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
        if self.address or self.workers or self._site:
            return False
        return total * job.seconds_per_unit <= _TINY_SECONDS

    def _crew(self, job: Job, total: int) -> Crew:
        wants_gpu = job.uses_backbone and self.device != "cpu"
        if self._slurm:
            cpu, gpu = self._slurm.cpu, self._slurm.gpu
            gpus = gpu.jobs if gpu and (wants_gpu or not cpu) else 0
            return Crew(cpu.jobs * cpu.cores if cpu else 0, gpus)
        gpus = gpu_count() if wants_gpu else 0
        cpus = self.workers or sizing.local_crew(gpus, *sizing.this_machine()).cpus
        shards = 1 if self._is_tiny(job, total) else total
        return Crew(min(cpus, shards), min(gpus, shards))

    def _site_for(self, job: Job, total: int) -> Site:
        from saliency_flows.cluster.sites import ExistingSite, LocalSite

        if not self.address and job.uses_backbone:
            job.check_deep()  # any download happens once, and outside a photo's time limit
        if self._site and self._site.crew:
            have, want = self._site.crew, self._crew(job, total)
            if want.cpus > have.cpus or want.gpus > have.gpus:
                self.close()
        if self._site is None:
            site: Site
            if not self.address:
                site = LocalSite(self._crew(job, total))
            elif self._slurm:
                from saliency_flows.cluster.slurm import SlurmSite

                folder = Path(self.address).parent / Path(self._slurm.folder).expanduser()
                site = SlurmSite(self._slurm, folder, self._crew(job, total))
            else:
                site = ExistingSite(self.address)
            site.open()
            self._site = site
        return self._site
