"""Which device runs the backbone, and how its failures are told from ours."""

import ctypes
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from saliency_core.errors import DeviceLost, UsageError

GPU_BATCH = 32
"""The photos that a GPU takes at once."""

_LEAST_FREE_BYTES = 512 << 20
# PyTorch raises a plain RuntimeError for most of these.
_GPU_FAILURE = re.compile(r"CUDA (driver |runtime )?(error|out of memory)|CUBLAS_|cuDNN|CUDNN_")


class Gpus(NamedTuple):
    indices: list[int]
    """The GPUs that work, numbered among the visible ones."""
    problem: str
    """Why any visible GPU was passed over, or nothing."""


@cache
def usable_gpus() -> Gpus:
    """Try one small kernel on each visible GPU. This process keeps a CUDA context on each."""
    if not _has_driver():
        return Gpus([], "")
    import torch

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            # Only a warning tells a driver that is too old from a machine with no GPU.
            return Gpus([], _first_line(warned[0].message) if warned else "")
        problems = [_problem_of(index) for index in range(torch.cuda.device_count())]
    return Gpus(
        [index for index, problem in enumerate(problems) if not problem],
        "; ".join(f"GPU {index} {problem}" for index, problem in enumerate(problems) if problem),
    )


def resolve_device(device: str) -> str:
    """Turn `auto`, `cpu` or `cuda` into the device that this machine will use."""
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"The device must be auto, cpu or cuda, not {device}.")
    if device == "cpu":
        return "cpu"
    gpus = usable_gpus()
    if gpus.indices:
        return "cuda"
    if device == "cuda":
        problem = gpus.problem or "PyTorch finds no GPU on this machine"
        raise UsageError(f"The device is cuda, but {problem}.")
    return "cpu"


def torch_device(device: str) -> str:
    """What to tell PyTorch. Its own `cuda` is the first visible GPU, which may not work."""
    return "cpu" if resolve_device(device) == "cpu" else f"cuda:{usable_gpus().indices[0]}"


@contextmanager
def gpu_failures() -> Iterator[None]:
    """Raise DeviceLost for an error of CUDA or its libraries. Any other passes unchanged."""
    try:
        yield
    except RuntimeError as error:
        if _GPU_FAILURE.search(str(error)):
            raise DeviceLost(f"The GPU failed: {_first_line(error)}.") from error
        raise


def _has_driver() -> bool:
    """Asking PyTorch would cost a machine with no GPU two seconds and 600 MB."""
    if "torch" in sys.modules:
        return True
    if Path("/dev/kfd").exists():  # AMD's, which PyTorch for ROCm also calls cuda
        return True
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1"))
    return False


def _problem_of(index: int) -> str:
    import torch

    try:
        ones = torch.ones(8, 8, dtype=torch.float16, device=f"cuda:{index}")
        (ones @ ones).sum().item()
        free, _ = torch.cuda.mem_get_info(index)
    except Exception as error:  # Starting CUDA raises several kinds, with no narrower base.
        return f"cannot run a kernel ({_first_line(error)})"
    return "" if free >= _LEAST_FREE_BYTES else f"has only {free >> 20} MB of memory free"


def _first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
