"""Workers in Slurm jobs, which are replaced when they end."""

import math
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from dask_jobqueue.slurm import SLURMJob
from distributed.utils import get_ip_interface

from saliency_core.errors import SaliencyError, UsageError
from saliency_flows.cluster import host
from saliency_flows.cluster.sites import WORKER_ENVIRONMENT, Site
from saliency_flows.cluster.sizing import Crew
from saliency_flows.cluster.slurm_settings import GpuJobs, Jobs, SlurmSettings
from saliency_flows.console import say

_LOOK_SECONDS = 5
_FAILED_STARTS = 3
_COMMAND_SECONDS = 60


class SlurmSite(Site):
    """The scheduler runs here. dask-jobqueue writes the job scripts, and we keep them queued."""

    description = "Slurm"
    crew: Crew

    def __init__(self, settings: SlurmSettings, folder: Path, crew: Crew) -> None:
        super().__init__()
        self.crew = crew
        self._settings = settings
        self._folder = folder
        self._name = f"saliency-{uuid.uuid4().hex[:8]}"
        kinds = {"cpu": crew.cpus and settings.cpu, "gpu": crew.gpus and settings.gpu}
        self._kinds: dict[str, Jobs] = {kind: jobs for kind, jobs in kinds.items() if jobs}
        self._scripts: dict[str, str] = {}
        self._queued: dict[str, str] = {}
        self._connected: set[str] = set()
        self._failed_starts = dict.fromkeys(self._kinds, 0)
        self._looked = 0.0

    @property
    def patience(self) -> float:
        return math.inf  # a queue may take days, and jobs that cannot start are noticed in `tend`

    def tend(self, workers: Iterable[str]) -> None:
        self._connected.update(name.split("-")[1] for name in workers if "-" in name)
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        try:
            live = _run("squeue", "--noheader", "--format=%i", f"--name={self._name}").split()
            for job in self._queued.keys() - set(live):
                self._ended(job, self._queued.pop(job))
            self._fill_queue()
        except OSError as error:  # a busy controller is no reason to stop the workers we have
            say(f"Slurm did not answer, and will be asked again: {error}")
            self._looked += _COMMAND_SECONDS

    def _start(self) -> None:
        if not shutil.which("sbatch"):
            raise UsageError("The cluster is Slurm, but this machine has no sbatch command.")
        try:
            interface = self._settings.interface
            listen = {"host": get_ip_interface(interface) if interface else socket.gethostname()}
            self._folder.mkdir(parents=True, exist_ok=True)
            keys = Path(tempfile.mkdtemp(prefix=".keys-", dir=self._folder))
            cancel = ["scancel", f"--name={self._name}"]
            address = self._start_scheduler(keys, listen, Crew(0), cleanup=cancel)
            self._scripts = {kind: self._script(kind, address, keys) for kind in self._kinds}
            self._fill_queue()
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot start Slurm jobs: {str(error).rstrip('.')}.") from None
        self._looked = time.monotonic()

    def _script(self, kind: str, address: str, keys: Path) -> str:
        jobs, settings = self._kinds[kind], self._settings
        gpu = isinstance(jobs, GpuJobs)
        workers = 1 if gpu else jobs.cores
        exports = [f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()]
        credentials = {"ca-file": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
        return SLURMJob(
            scheduler=address,
            name=f"{kind}-$SLURM_JOB_ID",
            job_name=self._name,
            queue=jobs.partition,
            account=settings.account,
            walltime=jobs.walltime,
            cores=workers,
            processes=workers,
            job_cpu=jobs.cores,
            memory=jobs.memory,
            interface=settings.interface,
            python=shlex.quote(settings.python or sys.executable),
            job_script_prologue=[*settings.setup, *exports],
            job_extra_directives=[
                *([f"--gres={jobs.gres}"] if isinstance(jobs, GpuJobs) else []),
                *jobs.directives,
            ],
            worker_extra_args=[
                *("--protocol", "tls", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
                *("--memory-limit", "0"),  # Slurm holds the job as a whole to its memory
                *(f"--tls-{k}={shlex.quote(str(keys / name))}" for k, name in credentials.items()),
                *(["--resources", f"{host.GPU}=1"] if gpu else []),
            ],
        ).job_script()

    def _fill_queue(self) -> None:
        log = f"--output={str(self._folder).replace('%', '%%')}/%j.log"
        for kind, jobs in self._kinds.items():
            for _ in range(jobs.jobs - list(self._queued.values()).count(kind)):
                answer = _run("sbatch", "--parsable", log, script=self._scripts[kind])
                self._queued[answer.strip().partition(";")[0]] = kind

    def _ended(self, job: str, kind: str) -> None:
        # While any job of the kind works, one that does not may just have met a bad node.
        peers = {job, *(other for other, its in self._queued.items() if its == kind)}
        self._failed_starts[kind] = 0 if peers & self._connected else self._failed_starts[kind] + 1
        if self._failed_starts[kind] >= max(_FAILED_STARTS, self._kinds[kind].jobs + 1):
            log = self._folder / f"{job}.log"
            raise SaliencyError(
                f"Slurm's {kind} jobs end before their workers connect. The last one's log is {log}"
            )


def _run(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(
            command, input=script, capture_output=True, text=True, timeout=_COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise TimeoutError(f"{command[0]} took over {_COMMAND_SECONDS} s") from error
    if done.returncode:
        raise OSError(" ".join(done.stderr.split()))
    return done.stdout
