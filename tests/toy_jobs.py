"""Small jobs whose photos misbehave on request. Workers import this module by name."""

import ctypes
import os
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from distributed import get_worker

from saliency_core.errors import PictureError, SaliencyError
from saliency_flows.cluster.jobs import Job


def misbehave(name, step):
    """A name such as `crash-in-deep-3` says what goes wrong, and in which step."""
    if name.startswith(f"crash-in-{step}"):
        ctypes.string_at(0)
    if name.startswith(f"hang-in-{step}"):
        re.match(r"(a*)*b", "a" * 100)  # never returns, and never lets go of the GIL
    if name.startswith(f"bad-in-{step}"):
        raise PictureError("Bad: on purpose.")
    if name.startswith(f"disk-full-in-{step}"):
        raise SaliencyError("The disk is full.")


def worker_name():
    try:
        return get_worker().name
    except ValueError:
        return "driver"


@dataclass(frozen=True)
class Steps(Job):
    """Gives each name the processes that ran its steps, or its error."""

    uses_backbone: bool = False
    needs: str | None = None
    """An environment variable without which a worker cannot reach the data."""
    deep_needs: str | None = None
    gate: str | None = None
    """A folder. Each photo leaves its worker's id there, and waits for the file `open`."""
    label = "Testing"

    def run(self, shard, work):
        steps = work.steps(shard, str, self.prepare, self.finish)
        return [(name, str(out) if isinstance(out, PictureError) else out) for name, out in steps]

    def prepare(self, name):
        misbehave(name, "prepare")
        if self.gate:
            Path(self.gate, f"{os.getpid()}.busy").touch()
            while not Path(self.gate, "open").exists():
                time.sleep(0.02)
        return os.getpid(), name

    def deep(self, inputs, device):
        for name in inputs:
            misbehave(name, "deep")
        here = {"deep": os.getpid(), "on": worker_name(), "gpu": os.getenv("CUDA_VISIBLE_DEVICES")}
        here["device"] = device
        return [{"name": name, "batch": len(inputs), **here} for name in inputs]

    def finish(self, name, kept, deep):
        misbehave(name, "finish")
        return {
            **deep,
            "prepare": kept,
            "workers": (worker_name(), deep["on"]),
            "threads": os.getenv("OMP_NUM_THREADS"),
            "cpu_sees": os.getenv("CUDA_VISIBLE_DEVICES"),
        }

    def check(self):
        if self.needs and self.needs not in os.environ:
            raise SaliencyError("Cannot read the photos.")

    def check_deep(self):
        if self.deep_needs and self.deep_needs not in os.environ:
            raise SaliencyError("Cannot find the weights.")


class Dies(Job):
    """Ends every worker, outside any photo."""

    label = "Dying"

    def run(self, shard, work):
        os.kill(os.getpid(), signal.SIGKILL)


def names(count):
    return [f"photo-{index}" for index in range(count)]


def run(cluster, job, photos, size=4, **options):
    shards = (photos[start : start + size] for start in range(0, len(photos), size))
    pairs = [pair for shard in cluster.run(job, shards, len(photos), **options) for pair in shard]
    assert sorted(name for name, _ in pairs) == sorted(photos)
    return dict(pairs)


def busy_workers(gate):
    return {int(path.stem) for path in Path(gate).glob("*.busy")}
