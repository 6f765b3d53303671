"""Choosing a GPU and surviving its faults. The GPUs are pretended, so this runs anywhere."""

import warnings

import pyarrow.parquet as pq
import pytest
import torch

from corpora import photo
from saliency_core.errors import UsageError
from saliency_core.features.device import resolve_device, torch_device, usable_gpus
from services import saliency

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def visible(monkeypatch):
    """Takes each GPU's free megabytes, or the error that its first kernel raises."""
    ones = torch.ones

    def pretend(*gpus):
        def ones_on(*shape, dtype, device):
            if isinstance(gpu := gpus[torch.device(device).index], Exception):
                raise gpu
            return ones(*shape, dtype=dtype)

        monkeypatch.setattr(torch, "ones", ones_on)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (gpus[index] << 20, 1 << 34))

    usable_gpus.cache_clear()
    yield pretend
    usable_gpus.cache_clear()


def test_old_and_full_gpus_are_passed_over(visible):
    visible(RuntimeError(f"{NO_KERNEL}\nFor debugging..."), 90, 8000, 4000)
    problem = f"GPU 0 cannot run a kernel ({NO_KERNEL}); GPU 1 has only 90 MB of memory free"
    assert usable_gpus() == ([2, 3], problem)
    assert (resolve_device("auto"), torch_device("auto")) == ("cuda", "cuda:2")
    assert torch_device("cpu") == "cpu"


def test_having_no_gpu_is_no_problem(visible):
    visible()
    assert (usable_gpus(), resolve_device("auto")) == (([], ""), "cpu")
    with pytest.raises(UsageError, match="finds no GPU"):
        resolve_device("cuda")


def test_an_old_driver_is_named(visible, monkeypatch):
    warning = "CUDA initialization: The NVIDIA driver on your system is too old"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(warning, stacklevel=1))
    assert usable_gpus() == ([], warning)


def test_the_command_does_not_trust_a_gpu_that_runs_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from torch import cuda\ncuda.is_available, cuda.device_count = lambda: True, lambda: 1\n"
    )
    (tmp_path / "cat.jpg").write_bytes(photo(0))
    env = {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    predict = ("predict", "cat.jpg", "--out", "out")
    refused = saliency(*predict, "--device", "cuda", env=env, cwd=tmp_path, status=2)
    assert "GPU 0 cannot run a kernel" in refused.stderr
    assert "on cpu" in saliency(*predict, env=env, cwd=tmp_path).stderr
    assert pq.read_table(tmp_path / "out/results")["status"].to_pylist() == ["ok"]
