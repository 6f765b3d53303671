"""How many workers this machine can carry, and how large a shard should be."""

import math
import os
from typing import NamedTuple

from saliency_core.features.device import GPU_BATCH
from saliency_core.models.shipped import UNKNOWN_COST

_PHOTO_MEGABYTES = 500
_SHARD_SECONDS = 15
_SHARDS_PER_WORKER = 8
_SHARDS_A_SECOND = 100
"""What one scheduler places with ease."""


class Size(NamedTuple):
    cpus: int
    gpus: int = 0


def local_size(
    gpus: int, cores: int, memory: float, megabytes: int = UNKNOWN_COST.megabytes
) -> Size:
    """One worker a GPU, and one for each other core that memory allows beside the driver."""
    fitting = min(cores, int(memory / ((megabytes + _PHOTO_MEGABYTES) << 20)) - 1)
    return Size(max(1, fitting - gpus), gpus)


def this_machine() -> tuple[int, int]:
    """The cores and bytes of memory that this process may use, within any container's limits."""
    from dask.system import cpu_count
    from distributed.system import memory_limit

    return cpu_count(), memory_limit()


def visible_gpus(indices: list[int]) -> list[str]:
    """What CUDA_VISIBLE_DEVICES must say to show a worker each of these GPUs alone."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [listed.split(",")[index] if listed else str(index) for index in indices]


def shard_size(total: int, seconds_per_unit: float, workers: int, on_gpu: bool = False) -> int:
    """Short enough that a crash loses little, and the last shards leave nobody idle for long."""
    shared_out = max(math.ceil(total / (_SHARDS_PER_WORKER * workers)), GPU_BATCH * on_gpu)
    seconds = max(_SHARD_SECONDS, workers / _SHARDS_A_SECOND)
    return max(1, min(shared_out, round(seconds / seconds_per_unit)))
