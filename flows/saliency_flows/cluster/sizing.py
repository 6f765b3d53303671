"""How many workers this machine can carry, and how large a shard should be."""

import math
import os
from typing import NamedTuple

_WORKER_BYTES = 1.5 * 2**30
_SHARD_SECONDS = 15
_SHARDS_PER_WORKER = 8


class Crew(NamedTuple):
    cpus: int
    gpus: int = 0


def local_crew(gpus: int, cores: int, memory: float) -> Crew:
    """One worker a GPU, and one for each other core that memory allows beside the driver."""
    fitting = min(cores, int(memory / _WORKER_BYTES) - 1)
    return Crew(max(1, fitting - gpus), gpus)


def this_machine() -> tuple[int, int]:
    """The cores and bytes of memory that this process may use, within any container's limits."""
    from dask.system import cpu_count
    from distributed.system import memory_limit

    return cpu_count(), memory_limit()


def visible_gpus(count: int) -> list[str]:
    """What CUDA_VISIBLE_DEVICES must say to show a worker each of this process's GPUs alone."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def shard_size(total: int, seconds_per_unit: float, workers: int) -> int:
    """Short enough that a crash loses little, and the last shards leave nobody idle for long."""
    shared_out = math.ceil(total / (_SHARDS_PER_WORKER * workers))
    return max(1, min(shared_out, round(_SHARD_SECONDS / seconds_per_unit)))
