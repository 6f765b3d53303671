"""The cluster's arithmetic, with no process started."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from saliency_flows.cluster import sizing
from saliency_flows.console import say
from saliency_flows.progress import describe

GB = 2**30


@pytest.mark.parametrize(
    ("gpus", "cores", "memory", "cpus"),
    [
        (0, 16, 128, 16),
        (1, 16, 128, 15),
        (8, 64, 512, 56),
        (0, 16, 8, 4),
        (0, 4, 1, 1),
        (2, 2, 64, 1),
    ],
)
def test_workers_fit_cores_and_memory(gpus, cores, memory, cpus):
    assert sizing.local_size(gpus, cores, memory * GB) == (cpus, gpus)


def test_each_gpu_worker_sees_one_of_the_gpus_that_we_may_use(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert sizing.visible_gpus([0, 2]) == ["0", "2"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-ab12")
    assert sizing.visible_gpus([0, 1]) == ["5", "GPU-ab12"]


@given(st.integers(1, 10**7), st.floats(0.001, 1000), st.integers(1, 1500))
def test_shards_are_short_and_reach_every_worker(total, seconds, workers):
    size = sizing.shard_size(total, seconds, workers)
    assert size == 1 or size * seconds <= 30
    assert -(-total // size) >= min(total, workers)


def test_a_batch_fills_a_gpu_unless_its_photos_are_large():
    assert sizing.shard_size(200, 0.25, 15, on_gpu=True) == 32
    assert sizing.shard_size(200, 3, 15, on_gpu=True) == 5


def test_progress_tells_the_rate_and_the_time_left():
    assert describe(0, 3000, "photos", 0) == "0 of 3,000 photos"
    assert describe(600, 3000, "photos", 60) == "600 of 3,000 photos, 10.0 a second, 0:04:00 left"
    assert describe(25, 100, "%", 30) == "25%, 0:01:30 left"
    assert describe(2, 2, "tars", 1800) == "2 of 2 tars, 4.0 an hour, in 0:30:00"


def test_names_stay_text_on_a_terminal(capsys):
    say("[bold]:smile: \x1b[2J\udcff.jpg")
    assert capsys.readouterr().err == "[bold]:smile: \\x1b[2J\\udcff.jpg\n"
