"""Which workers there are, and whether each can do a job. None gets work before it is asked."""

import asyncio
import math
import uuid
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import NamedTuple

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.features.device import usable_gpus
from saliency_core.io import urls
from saliency_flows.cluster import on_worker
from saliency_flows.cluster.backends import Backend
from saliency_flows.cluster.host import GPU
from saliency_flows.cluster.jobs import Job
from saliency_flows.console import say

_DISTRIBUTION = "saliency-flows"
_NAMED_WORKERS = 5
_HEADROOM = 1.4
"""Dask pauses a worker at 80% of its limit, and a photo takes some memory too."""


class Activity(NamedTuple):
    busy: bool
    """Whether any worker is running a task, ours or another's."""
    paused: dict[str, dict]
    """What the scheduler says of each paused worker, by its address."""


@dataclass(frozen=True)
class Worker:
    name: str = ""
    threads: int = 1
    labelled: bool = False
    """Whether it carries the resource that marks a GPU worker."""
    has_cuda: bool = False
    gpu_problem: str = ""
    problem: str = ""
    deep_problem: str = ""


@dataclass(frozen=True, repr=False)
class _Survey:
    job: Job
    check_access: bool
    token: str

    def answer(self, probe_gpu: bool) -> Worker:
        indices, gpu_problem = usable_gpus() if probe_gpu else ([], "")
        with suppress(SaliencyError):  # the check below reports a model that cannot be loaded
            if indices and (problem := self.job.gpu_problem()):
                indices, gpu_problem = [], problem
        worker = Worker(
            has_cuda=bool(indices),
            gpu_problem=gpu_problem,
            problem=self._problem("check"),
            deep_problem=self._problem("check_deep") if self.job.uses_backbone else "",
        )
        if not (worker.problem or worker.deep_problem):
            on_worker.approved.add(self.token)
        return worker

    def _problem(self, check: str) -> str:
        try:
            if self.check_access:
                getattr(self.job, check)()
        except SaliencyError as error:
            return str(error)
        return ""


async def _survey(survey: _Survey, probe_gpu: bool) -> Worker:
    return await asyncio.to_thread(survey.answer, probe_gpu)  # the worker's loop must go on


class Workers:
    """The workers of a cluster, as one job sees them."""

    def __init__(self, backend: Backend, job: Job, device: str) -> None:
        self._backend, self._job = backend, job
        self._device = device if job.uses_backbone else "cpu"
        self._known: dict[str, Worker] = {}
        self._surveys: dict[str, Future[Worker | None]] = {}
        self._vetted: set[str] = set()
        self._begun = False
        self._expects_gpu = self._device != "cpu" and bool(backend.size and backend.size.gpus)
        self.token = uuid.uuid4().hex
        self.split = False
        """Whether the backbone runs on workers of its own."""
        self.present: set[str] = set()
        self.for_shards: list[str] = []
        self.for_backbone: list[str] = []
        self.threads = 0
        self.device = "cpu"
        """Where the backbone runs: `auto` if that depends on the worker."""
        if backend.remote:
            self._check_scheduler()

    def refresh(self) -> None:
        backend = self._backend
        self.present = set(backend.ask(lambda: backend.client.nthreads()))
        if new := self.present - self._known.keys() - self._surveys.keys():
            described = backend.ask(lambda: backend.client.scheduler.identity(n_workers=-1))
            for address in new & described["workers"].keys():
                self._surveys[address] = backend.call(
                    self._ask(address, described["workers"][address])
                )
        wait(self._surveys.values(), timeout=0 if self._begun else 0.2)
        for address, survey in list(self._surveys.items()):
            if address not in self.present:
                self._surveys.pop(address).cancel()
            elif survey.done() and (worker := self._surveys.pop(address).result()):
                self._known[address] = worker
        self._known = {key: one for key, one in self._known.items() if key in self.present}
        if self._begun or (self._known and not self._surveys):
            self._assign()
            self._begun = True
        backend.tend(one.name for one in self._known.values())

    def activity(self) -> Activity:
        """Ask the scheduler what the workers are doing. With thousands of them this is slow."""
        backend = self._backend
        found = backend.ask(lambda: backend.client.scheduler.identity(n_workers=-1))["workers"]
        ours = {key: found[key] for key in {*self.for_shards, *self.for_backbone} & found.keys()}
        counts = (one["metrics"].get("task_counts", {}) for one in ours.values())
        return Activity(
            busy=any(each.get("executing") or each.get("long-running") for each in counts),
            paused={key: one for key, one in ours.items() if one["status"] == "paused"},
        )

    def leave_out(self, paused: dict[str, dict]) -> None:
        """Stop using workers that Dask has paused. Raises SaliencyError if none would be left."""
        for key, one in paused.items():
            limit, used = (one["memory_limit"] or 0) / 2**20, one["metrics"]["memory"] / 2**20
            need = max(self.needed_memory, used * _HEADROOM)
            why = (
                f"Dask has paused it, since it uses {used:,.0f} of its {limit:,.0f} MiB of memory. "
                f"A worker needs a limit of about {need:,.0f} MiB for this "
                "job, and more for large photos."
            )
            self._known[key] = replace(self._known[key], problem=why)
        if paused.keys() >= set(self.for_shards) or paused.keys() >= set(self.for_backbone):
            worker = self._known[min(paused)]
            raise SaliencyError(
                f"No worker on {self._backend.description} can go on. {worker.name}: "
                f"{worker.problem} Finished work is kept."
            )
        self._vetted -= paused.keys()
        self._assign()

    @property
    def needed_memory(self) -> int:
        """The limit, in MiB, under which a worker can do the job."""
        return math.ceil(self._job.worker_megabytes * _HEADROOM / 100) * 100

    @property
    def all_alike(self) -> bool:
        """Whether any worker will do. Naming thousands with every task would slow the scheduler."""
        if self.for_shards is not self.for_backbone or self.device != "cpu":
            return False
        is_ours = not (self._backend.remote or any(x.problem for x in self._known.values()))
        return is_ours or len(self.for_shards) == len(self.present)

    @property
    def lacking(self) -> str:
        """What is being waited for, while there is no worker for shards."""
        needs_gpu = (self.split or self._expects_gpu) and self._known and not self.for_backbone
        return "GPU worker" if needs_gpu else "worker"

    def describe(self) -> str:
        size = self._backend.size
        gpus = (size.gpus if size else len(self.for_backbone)) if self.split else 0
        others = sum(size) - gpus if size else len({*self.for_shards, *self.for_backbone}) - gpus
        counts = [_count(gpus, "GPU worker")] if gpus else []
        counts += [_count(others, "CPU worker" if gpus else "worker")] if others else []
        device = self.device.replace("auto", "cpu and cuda")
        return f"{device}, with {' and '.join(counts)} on {self._backend.description}"

    def _assign(self) -> None:
        """A worker that is labelled, but has no GPU that works, is one more CPU worker."""
        gpus = {key for key, one in self._known.items() if one.labelled and one.has_cuda}
        self.split |= bool(gpus)
        self._expects_gpu &= not any(one.labelled for one in self._known.values())
        apart = self.split or self._expects_gpu
        problems = {
            key: self._problem(one, key in gpus or not apart) for key, one in self._known.items()
        }
        self._report({key: why for key, why in problems.items() if key not in self._vetted})
        fit = [key for key in self._known if not problems[key]]
        if apart:
            self.for_backbone = [key for key in fit if key in gpus]
            self.for_shards = [key for key in fit if key not in gpus]
            if not self.for_backbone:
                self.for_shards = []
            elif not self.for_shards and not (self._backend.size and self._backend.size.cpus):
                self.for_shards = self.for_backbone
        else:
            fit = [key for key in fit if self._known[key].has_cuda or self._device != "cuda"]
            if not fit and not self._begun:
                place = self._backend.description
                raise UsageError(f"The device is cuda, but no worker on {place} has a GPU.")
            self.for_shards = self.for_backbone = fit
        found = {self._known[key].has_cuda for key in self.for_backbone}
        self.device = "auto" if len(found) > 1 else "cuda" if True in found else "cpu"
        self.threads = sum(self._known[key].threads for key in self.for_shards)

    def _problem(self, one: Worker, runs_backbone: bool) -> str:
        if self._device == "cuda" and one.labelled and not one.has_cuda:
            return f"It is labelled as a GPU worker, but {_why_no_gpu(one)}."
        return one.problem or (one.deep_problem if runs_backbone else "")

    def _report(self, newcomers: dict[str, str]) -> None:
        self._vetted |= newcomers.keys()
        unfit = sorted(f"{self._known[key].name}: {why}" for key, why in newcomers.items() if why)
        if unfit and not self._begun:
            raise UsageError(
                f"{len(unfit)} of {_count(len(self._known), 'worker')} on "
                f"{self._backend.description} cannot do this job:\n  "
                + "\n  ".join(unfit[:_NAMED_WORKERS])
            )
        for line in unfit:
            say(f"Leaving out worker {line}")
        for one in (self._known[key] for key, why in newcomers.items() if not why):
            if self._device != "cpu" and not one.has_cuda and (one.labelled or one.gpu_problem):
                say(f"Worker {one.name} is used as a CPU worker: {_why_no_gpu(one)}.")

    async def _ask(self, address: str, described: dict) -> Worker | None:
        client, backend = self._backend.client, self._backend
        labelled = described["resources"].get(GPU, 0) >= 1
        known = {
            "name": str(described["name"]),
            "threads": described["nthreads"],
            "labelled": labelled,
        }
        probe = self._device != "cpu" and (labelled or backend.size is None)
        survey = _Survey(self._job, backend.remote, self.token)
        only: dict = {"workers": [address], "on_error": "return"}
        try:
            if backend.remote:
                found = (await client.run(version, _DISTRIBUTION, **only))[address]
                if not isinstance(found, OSError) and (problem := _version_problem(found)):
                    return Worker(problem=problem, **known)
            found = (await client.run(_survey, survey, probe, **only))[address]
        except Exception as error:
            found = error
        if isinstance(found, OSError):
            return None  # it has gone; if it is back at the next refresh, it is asked again
        if isinstance(found, Exception):
            return Worker(problem=f"{type(found).__name__}: {urls.describe(found)}.", **known)
        return replace(found, **known)

    def _check_scheduler(self) -> None:
        # The scheduler unpickles each task, so it needs the package as well.
        try:
            found = self._backend.client.run_on_scheduler(version, _DISTRIBUTION)
        except ImportError as error:
            found = error
        if problem := _version_problem(found):
            place = self._backend.description
            raise UsageError(f"The scheduler at {place} cannot be used: {problem}")


def _why_no_gpu(worker: Worker) -> str:
    return worker.gpu_problem or "PyTorch finds no GPU there"


def _version_problem(found: object) -> str:
    ours = version(_DISTRIBUTION)
    if isinstance(found, Exception):
        return f"It lacks {_DISTRIBUTION} {ours}."
    return "" if found == ours else f"It has {_DISTRIBUTION} {found}, not {ours}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
