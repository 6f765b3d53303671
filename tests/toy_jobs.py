"""Small jobs whose photos misbehave on request. Workers import this module by name."""

import ctypes
import os
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from distributed import get_worker

from saliency_core.errors import DeviceLost, PictureError, SaliencyError
from saliency_flows.cluster.jobs import FirstStep, Job, PhotoJob


def misbehave(name, step):
    """A name such as `crash-in-deep-3` says what goes wrong, and in which step."""
    if name.startswith(f"crash-in-{step}"):
        ctypes.string_at(0)
    if name.startswith(f"hang-in-{step}"):
        re.match(r"(a*)*b", "a" * 100)  # never returns, and never lets go of the GIL
    if name.startswith(f"bad-in-{step}"):
        raise PictureError("Bad: on purpose.")
    if name.startswith(f"bug-in-{step}"):
        raise ZeroDivisionError("on purpose")
    if name.startswith(f"memory-in-{step}"):
        raise MemoryError
    if name.startswith(f"cuda-error-in-{step}") and not Path(name.rpartition(":")[2]).exists():
        Path(name.rpartition(":")[2]).touch()
        raise DeviceLost("The GPU failed.")
    if name.startswith(f"disk-full-in-{step}"):
        raise SaliencyError("The disk is full.")


def worker_name():
    try:
        return get_worker().name
    except ValueError:
        return "driver"


@dataclass(frozen=True)
class Steps(PhotoJob):
    """Gives each name the processes that ran its steps, or its error."""

    uses_backbone: bool = False
    needs: str | None = None
    """An environment variable without which a worker cannot reach the data."""
    deep_needs: str | None = None
    gate: str | None = None
    """A folder. Each photo leaves its worker's id there, and waits for the file `open`."""
    naps: bool = False
    label = "Testing"

    def read(self, shard):
        return shard

    def name(self, item):
        return item

    def commit(self, shard, outcomes):
        return [(x, str(out) if isinstance(out, PictureError) else out) for x, out in outcomes]

    def segment(self, name):
        misbehave(name, "prepare")
        if self.gate:
            Path(self.gate, f"{os.getpid()}.busy").touch()
            while not Path(self.gate, "open").exists():
                time.sleep(0.02)
        time.sleep(0.02 * self.naps)
        return FirstStep(os.getpid(), (name, os.getpid()), 1)

    def backbone(self, inputs, device):
        time.sleep(0.06 * self.naps)
        for name, _ in inputs:
            misbehave(name, "deep")
        here = {"deep": os.getpid(), "on": worker_name(), "gpu": os.getenv("CUDA_VISIBLE_DEVICES")}
        here["device"] = device
        return [{"name": name, "first": pid, "batch": len(inputs), **here} for name, pid in inputs]

    def finish(self, name, kept, deep):
        misbehave(name, "finish")
        return {
            **deep,
            "prepare": kept,
            "segmented_once": kept == deep["first"],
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
    pairs = [pair for shard in cluster.map(job, shards, len(photos), **options) for pair in shard]
    assert sorted(name for name, _ in pairs) == sorted(photos)
    return dict(pairs)


def busy_workers(gate):
    return {int(path.stem) for path in Path(gate).glob("*.busy")}
