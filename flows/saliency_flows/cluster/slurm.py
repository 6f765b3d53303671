"""Workers in Slurm jobs, through dask-jobqueue."""

import math
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed.utils import get_ip_interface

from saliency_core.errors import SaliencyError, UsageError
from saliency_flows.cluster import host
from saliency_flows.cluster.backends import WORKER_ENVIRONMENT, Backend
from saliency_flows.cluster.children import ChildProcess
from saliency_flows.cluster.sizing import Size
from saliency_flows.cluster.slurm_settings import GpuJobs, Jobs, SlurmSettings
from saliency_flows.console import say

_LOOK_SECONDS = 5
_FAILED_STARTS = 3
_COMMAND_SECONDS = 60


class _Cluster(SLURMCluster):
    """With jobs of two kinds. Scaling up adds one of a kind that is short."""

    def __init__(self, kinds: dict[str, tuple[int, dict[str, Any]]], **options: Any) -> None:
        self.kinds = kinds
        super().__init__(cores=1, memory="1GB", **options)

    def new_worker_spec(self) -> dict[str, Any]:
        have = Counter(name.partition("-")[0] for name in self.worker_spec)
        kind = next(kind for kind, (jobs, _) in self.kinds.items() if have[kind] < jobs)
        return {f"{kind}-{uuid.uuid4().hex}": {"cls": SLURMJob, "options": self.kinds[kind][1]}}

    async def replace(self, ended: list[str]) -> None:
        """Unlike `scale` alone, this raises if Slurm refuses a job."""
        for name in ended:
            del self.worker_spec[name]
        self.scale(jobs=sum(jobs for jobs, _ in self.kinds.values()))
        await self


class SlurmBackend(Backend):
    """The scheduler runs in this process."""

    description = "Slurm"
    size: Size

    def __init__(self, settings: SlurmSettings, folder: Path, size: Size) -> None:
        super().__init__()
        self.size, self._settings, self._folder = size, settings, folder
        self._name = f"saliency-{uuid.uuid4().hex[:8]}"
        self._connected: set[str] = set()
        self._failed_starts: Counter[str] = Counter()
        self._looked = time.monotonic()

    @property
    def patience(self) -> float:
        return math.inf  # a queue may take days, and jobs that cannot start are noticed in `tend`

    def tend(self, workers: Iterable[str]) -> None:
        """dask-jobqueue never asks Slurm, so it would miss a job that ends before it connects."""
        self._connected.update(name.split("-")[1] for name in workers if "-" in name)
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        jobs = {name: job.job_id for name, job in self._cluster.workers.items()}
        try:
            query = ["squeue", "--noheader", "--format=%i", f"--name={self._name}"]
            live = subprocess.check_output(
                query, stderr=subprocess.PIPE, text=True, timeout=_COMMAND_SECONDS
            )
            if ended := [name for name, job in jobs.items() if job not in live.split()]:
                for name in filter(jobs.get, ended):
                    self._count_start(name, jobs)
                self._cluster.sync(self._cluster.replace, ended, callback_timeout=_COMMAND_SECONDS)
        except (OSError, RuntimeError, subprocess.SubprocessError) as error:
            # A busy controller is no reason to stop the workers we have.
            say(f"Slurm did not answer, and will be asked again: {_cause(error)}.")
            self._looked += _COMMAND_SECONDS

    def _start(self) -> None:
        if not shutil.which("sbatch"):
            raise UsageError("The cluster is Slurm, but this machine has no sbatch command.")
        settings = self._settings
        try:
            listen = (
                get_ip_interface(settings.interface) if settings.interface else socket.gethostname()
            )
            self._folder.mkdir(parents=True, exist_ok=True)
            keys = Path(tempfile.mkdtemp(prefix=".keys-", dir=self._folder))
            cancel = ["scancel", f"--name={self._name}"]
            self._stack.enter_context(
                ChildProcess("Slurm's jobs", [], scratch=keys, cleanup=cancel)
            )
            host.write_credentials(keys)
            kinds = {"cpu": self.size.cpus and settings.cpu, "gpu": self.size.gpus and settings.gpu}
            self._cluster = _Cluster(
                {kind: (x.jobs, self._options(kind, x, keys)) for kind, x in kinds.items() if x},
                security=host.credentials(keys),
                scheduler_options={"host": listen, **host.SCHEDULER_OPTIONS},
                silence_logs=False,
            )
            self._stack.callback(self._stop)
            self._cluster.sync(self._cluster.replace, [])
            self.dashboard = host.dashboard_of(self._cluster.scheduler)
            self._connect(self._cluster.scheduler_address, host.credentials(keys))
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(f"Cannot start Slurm jobs: {_cause(error)}.") from None

    def _stop(self) -> None:
        with suppress(Exception):  # whatever is left is cancelled by its name
            self._cluster.close(timeout=10)

    def _options(self, kind: str, jobs: Jobs, keys: Path) -> dict[str, Any]:
        settings, gpu = self._settings, isinstance(jobs, GpuJobs)
        workers = 1 if gpu else jobs.cores
        exports = [f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()]
        credentials = {"ca-file": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
        log = str(self._folder).replace("%", "%%").replace('"', r"\"")
        return {
            "name": f"{kind}-$SLURM_JOB_ID",
            "job_name": self._name,
            "queue": jobs.partition,
            "account": settings.account,
            "walltime": jobs.walltime,
            "cores": workers,
            "processes": workers,
            "job_cpu": jobs.cores,
            "memory": jobs.memory,
            "interface": settings.interface,
            "python": shlex.quote(settings.python or sys.executable),
            "job_script_prologue": [*settings.setup, *exports],
            "job_extra_directives": [
                f'--output="{log}/%j.log"',
                *([f"--gres={jobs.gres}"] if isinstance(jobs, GpuJobs) else []),
                *jobs.directives,
            ],
            "worker_extra_args": [
                *("--protocol", "tls", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
                *("--memory-limit", "0"),  # Slurm holds the job as a whole to its memory
                *(f"--tls-{k}={shlex.quote(str(keys / name))}" for k, name in credentials.items()),
                *(["--resources", f"{host.GPU}=1"] if gpu else []),
            ],
        }

    def _count_start(self, name: str, jobs: dict[str, str]) -> None:
        # While any job of the kind works, one that does not may just have met a bad node.
        kind = name.partition("-")[0]
        peers = {job for other, job in jobs.items() if other.startswith(kind)}
        self._failed_starts[kind] = 0 if peers & self._connected else self._failed_starts[kind] + 1
        if self._failed_starts[kind] >= max(_FAILED_STARTS, len(peers) + 1):
            log = self._folder / f"{jobs[name]}.log"
            raise SaliencyError(
                f"Slurm's {kind} jobs end before their workers connect. The last one's log is {log}"
            )


def _cause(error: Exception) -> str:
    text = getattr(error, "stderr", None) or str(error).rpartition("stderr:")[2]
    return " ".join(text.split()).rstrip(".")
