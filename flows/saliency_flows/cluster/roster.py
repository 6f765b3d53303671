"""Which workers there are, whether each can do a job, and what each is to do."""

import time
import uuid
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass
from importlib.metadata import version

from distributed import KilledWorker, get_worker

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.features.device import gpu_count
from saliency_core.io import urls
from saliency_flows.cluster.host import GPU
from saliency_flows.cluster.jobs import Job
from saliency_flows.cluster.sites import Site
from saliency_flows.cluster.tasks import ROUTED
from saliency_flows.console import say

_DISTRIBUTION = "saliency-flows"
_SILENCE_SECONDS = 60
_NAMED_WORKERS = 5


@dataclass(frozen=True)
class Member:
    name: str
    threads: int = 1
    labelled: bool = False
    """Whether it carries the resource that marks a GPU worker."""
    has_cuda: bool = False
    problem: str | None = None
    deep_problem: str | None = None


@dataclass(frozen=True, repr=False)
class Survey:
    """Asks a worker what it has and whether it can do the job."""

    job: Job
    check_access: bool
    probe_labelled: bool
    probe_unlabelled: bool

    def __call__(self) -> Member:
        worker = get_worker()
        labelled = worker.state.total_resources.get(GPU, 0) >= 1
        probe = self.probe_labelled if labelled else self.probe_unlabelled
        return Member(
            name=str(worker.name),
            threads=worker.state.nthreads,
            labelled=labelled,
            has_cuda=probe and gpu_count() > 0,
            problem=self._problem("check"),
            deep_problem=self._problem("check_deep") if self.job.uses_backbone else None,
        )

    def _problem(self, check: str) -> str | None:
        try:
            if self.check_access:
                getattr(self.job, check)()
        except SaliencyError as error:
            return str(error)
        return None


class Roster:
    """The workers of a site, as one job sees them. Each is surveyed before it gets any work."""

    def __init__(self, site: Site, job: Job, device: str) -> None:
        self._site = site
        self._job = job
        self._device = device if job.uses_backbone else "cpu"
        self._members: dict[str, Member] = {}
        self._surveys: dict[str, Future[Member | None]] = {}
        self._left_out: set[str] = set()
        self._begun = False
        self._routed = self._device != "cpu" and bool(site.crew and site.crew.gpus)
        self.present: set[str] = set()
        if site.remote:
            self._check_scheduler()

    def refresh(self) -> None:
        self.present = set(self._ask_scheduler())
        for address in self.present - self._members.keys() - self._surveys.keys():
            self._surveys[address] = self._site.call(self._survey(address))
        wait(self._surveys.values(), timeout=0 if self._begun else 0.2)
        for address, survey in list(self._surveys.items()):
            if address not in self.present:
                self._surveys.pop(address).cancel()
            elif survey.done() and (member := self._surveys.pop(address).result()):
                self._members[address] = member
        self._members = {key: one for key, one in self._members.items() if key in self.present}
        if self._device != "cpu" and any(one.labelled for one in self._members.values()):
            self._routed = True
        if self._begun or (self._members and not self._surveys):
            self._vet()
            self._begun = True
        self._site.tend(one.name for one in self._members.values())

    def posts(self) -> dict[str, tuple[int, str]]:
        """For each worker that should get shards: its threads, and where their backbone runs."""
        fit = {key: one for key, one in self._members.items() if key not in self._left_out}
        if not self._begun or (self._routed and not any(one.labelled for one in fit.values())):
            return {}
        if self._routed:
            helpers = {key: (one.threads, ROUTED) for key, one in fit.items() if not one.labelled}
            if helpers or (self._site.crew and self._site.crew.cpus):
                return helpers
        return {
            key: (one.threads, "cuda" if one.has_cuda else "cpu")
            for key, one in fit.items()
            if one.has_cuda or self._device != "cuda"
        }

    @property
    def lacking(self) -> str:
        """What is being waited for, while there are no posts."""
        labelled = any(one.labelled for one in self._members.values())
        return "GPU worker" if self._routed and self._members and not labelled else "worker"

    def describe(self) -> str:
        """The device in use, and the number of workers."""
        members = [one for key, one in self._members.items() if key not in self._left_out]
        crew = self._site.crew
        backbones = [one for one in members if one.labelled or not self._routed]
        devices = sorted({"cuda" if one.has_cuda else "cpu" for one in backbones})
        gpus = (crew.gpus if crew else len(backbones)) if self._routed else 0
        others = crew.cpus if crew else len(members) - gpus
        counts = [_count(gpus, "GPU worker")] if gpus else []
        counts += [_count(others, "CPU worker" if gpus else "worker")] if others else []
        return f"{' and '.join(devices)}, with {' and '.join(counts)} on {self._site.description}"

    def _vet(self) -> None:
        problems = {}
        for address, one in self._members.items():
            runs_backbone = one.labelled or not self._routed
            problem = one.problem or (one.deep_problem if runs_backbone else None)
            if self._device == "cuda" and one.labelled and not one.has_cuda:
                problem = "It is labelled as a GPU worker, but PyTorch finds no GPU there."
            if problem and address not in self._left_out:
                problems[address] = f"{one.name}: {problem}"
        # The scheduler sends batches to any labelled worker, so none of those can be left out.
        if problems and (not self._begun or any(self._members[key].labelled for key in problems)):
            lines = sorted(problems.values())[:_NAMED_WORKERS]
            raise (SaliencyError if self._begun else UsageError)(
                f"{len(problems)} of {_count(len(self._members), 'worker')} on "
                f"{self._site.description} cannot do this job:\n  " + "\n  ".join(lines)
            )
        for address, problem in problems.items():
            self._left_out.add(address)
            say(f"Leaving out worker {problem}")
        has_gpu = self._routed or any(one.has_cuda for one in self._members.values())
        if self._device == "cuda" and not self._begun and not has_gpu:
            raise UsageError(
                f"The device is cuda, but no worker on {self._site.description} has a GPU."
            )

    async def _survey(self, address: str) -> Member | None:
        client, gpu = self._site.client, self._device != "cpu"
        survey = Survey(self._job, self._site.remote, gpu, gpu and self._site.crew is None)
        try:
            if self._site.remote:
                found = await client.run(
                    version, _DISTRIBUTION, workers=[address], on_error="return"
                )
                if isinstance(found[address], OSError):
                    return None
                if problem := _version_problem(found[address]):
                    return Member(address, problem=problem)
            key = f"survey-{uuid.uuid4().hex}"
            return await client.submit(survey, key=key, workers=[address], priority=1)
        except (OSError, KilledWorker, CancelledError):
            return None  # it has gone; if it is back at the next refresh, it is asked again
        except Exception as error:
            return Member(address, problem=f"{type(error).__name__}: {urls.describe(error)}.")

    def _check_scheduler(self) -> None:
        # The scheduler unpickles each task, so it needs the package as well.
        try:
            found = self._site.client.run_on_scheduler(version, _DISTRIBUTION)
        except ImportError as error:
            found = error
        if problem := _version_problem(found):
            raise UsageError(f"The scheduler at {self._site.description} cannot be used: {problem}")

    def _ask_scheduler(self) -> dict[str, int]:
        async def threads() -> dict[str, int]:
            return await self._site.client.nthreads()

        deadline = time.monotonic() + _SILENCE_SECONDS
        if self._site.client.status == "running":
            answer = self._site.call(threads())
            while self._site.client.status == "running" and time.monotonic() < deadline:
                if wait([answer], timeout=0.2).done:
                    if answer.exception() is None:
                        return answer.result()
                    break
            answer.cancel()
        raise SaliencyError(
            f"Lost the Dask scheduler on {self._site.description}. "
            "Finished work is kept, and the same command goes on from there."
        )


def _version_problem(found: object) -> str | None:
    ours = version(_DISTRIBUTION)
    if isinstance(found, Exception):
        return f"It lacks {_DISTRIBUTION} {ours}."
    return None if found == ours else f"It has {_DISTRIBUTION} {found}, not {ours}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
