"""The cluster that a run starts for itself."""

import os
import signal
import sys
import threading

import httpx
import psutil
import pytest

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.features.device import Gpus
from saliency_flows.cluster import dispatch, sizing
from saliency_flows.cluster import handle as cluster_module
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import CRASH
from services import TESTS, Command, wait_until
from toy_jobs import Dies, Steps, busy_workers, names, run


@pytest.fixture(scope="module")
def two_workers():
    with Cluster(workers=2) as cluster:
        yield cluster


def errors(outcomes):
    return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}


def test_a_tiny_job_starts_nothing(capsys):
    before = set(psutil.Process().children())
    with Cluster() as cluster:
        outcomes = run(cluster, Steps(), ["photo", "bad-in-finish"])
        assert set(psutil.Process().children()) <= before
    assert outcomes["photo"]["prepare"] == os.getpid()
    assert errors(outcomes) == {"bad-in-finish": "Bad: on purpose."}
    assert "Testing on cpu, in this process." in capsys.readouterr().err


def test_a_tiny_job_can_be_isolated():
    with Cluster() as cluster:
        assert run(cluster, Steps(), ["crash-in-deep"], isolate=True) == {"crash-in-deep": CRASH}


def test_a_few_photos_are_shared_out_if_they_need_the_backbone(monkeypatch):
    monkeypatch.setattr(sizing, "this_machine", lambda: (4, 64 << 30))
    cluster = Cluster(device="cpu")
    for job, workers, photos in ((Steps(), 1, 3), (Steps(uses_backbone=True), 3, 1)):
        assert (cluster.worker_count(job, 3), cluster.shard_size(job, 3)) == (workers, photos)


def test_a_small_corpus_uses_every_worker_with_one_thread_each(two_workers, tmp_path):
    def open_gate():
        try:
            wait_until(lambda: len(busy_workers(tmp_path)) == 2, "both workers to be busy")
        finally:
            (tmp_path / "open").touch()

    threading.Thread(target=open_gate).start()
    job = Steps(gate=str(tmp_path))
    outcomes = run(two_workers, job, names(3), two_workers.shard_size(job, 3)).values()
    assert len({each["prepare"] for each in outcomes} - {os.getpid()}) == 2
    assert all(each["deep"] == each["prepare"] and each["threads"] == "1" for each in outcomes)


def test_only_a_few_shards_are_in_flight(two_workers):
    drawn = []
    shards = (drawn.append(name) or [name] for name in names(100))
    for finished, _ in enumerate(two_workers.map(Steps(), shards, 100)):
        assert len(drawn) - finished <= 4  # two a worker
    assert len(drawn) == 100


def test_finished_shards_are_not_kept_in_dasks_logs(two_workers):
    list(two_workers.map(Steps(), ([name] for name in names(40)), 40))
    client = two_workers._backend.client
    kept = client.run_on_scheduler(
        lambda dask_scheduler: [
            len(each.recent_message_log) for each in dask_scheduler.stream_comms.values()
        ]
    )
    assert max(*kept, len(client.scheduler_comm.recent_message_log)) <= 2


def test_everything_listens_on_loopback_and_wants_a_certificate(two_workers):
    run(two_workers, Steps(), names(4))
    family = psutil.Process().children(recursive=True)
    sockets = [each for process in family for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert "Dask" in httpx.get(two_workers._backend.dashboard, trust_env=False, timeout=60).text
    assert two_workers._backend.client.scheduler.address.startswith("tls://127.0.0.1:")


def test_photos_that_crash_or_hang_are_named_and_harm_no_other(two_workers, monkeypatch):
    monkeypatch.setenv("SALIENCY_PHOTO_SECONDS", "1")
    bad = ["crash-in-prepare-\udcff", "hang-in-finish"]
    outcomes = run(two_workers, Steps(), ["first", bad[0], *names(20), bad[1], "last"])
    assert errors(outcomes) == dict.fromkeys(bad, CRASH)


def test_a_killed_worker_blames_no_photo(two_workers, tmp_path):
    def kill_one():
        try:
            os.kill(wait_until(lambda: busy_workers(tmp_path)).pop(), signal.SIGKILL)
        finally:
            (tmp_path / "open").touch()

    threading.Thread(target=kill_one).start()
    assert errors(run(two_workers, Steps(gate=str(tmp_path)), names(20))) == {}


def test_any_error_on_one_photo_fails_it_alone(two_workers):
    assert errors(run(two_workers, Steps(), ["memory-in-prepare", *names(3), "bug-in-finish"])) == {
        "memory-in-prepare": "Out of memory: the photo needs more than is free.",
        "bug-in-finish": "Unexpected error: ZeroDivisionError: on purpose.",
    }


def test_when_every_photo_crashes_the_fault_lies_elsewhere(two_workers, monkeypatch):
    monkeypatch.setattr(dispatch, "_CRASHES_IN_A_ROW", 2)
    photos = ["crash-in-prepare-0", "crash-in-prepare-1"]
    with pytest.raises(SaliencyError, match="keep dying"):
        run(two_workers, Steps(), photos)
    assert errors(run(two_workers, Steps(), photos, known_crashes=2)) == dict.fromkeys(
        photos, CRASH
    )


def test_a_gpu_that_does_not_work_is_passed_over_aloud(monkeypatch, capsys):
    monkeypatch.setattr(cluster_module, "usable_gpus", lambda: Gpus([], "GPU 0 is full"))
    assert run(Cluster(), Steps(uses_backbone=True), ["a"])["a"]["device"] == "cpu"
    assert "Using the CPU: GPU 0 is full." in capsys.readouterr().err


def test_a_failing_disk_stops_the_run(two_workers):
    with pytest.raises(SaliencyError, match=r"^The disk is full\.$"):
        run(two_workers, Steps(), [*names(5), "disk-full-in-finish"])


def test_workers_that_die_with_no_photo_to_blame_stop_the_run(two_workers):
    with pytest.raises(SaliencyError, match="keep dying"):
        run(two_workers, Dies(), names(1))


def test_with_gpus_each_gets_a_worker_for_the_deep_step_alone(monkeypatch, capsys):
    monkeypatch.setattr(cluster_module, "usable_gpus", lambda: Gpus([0], ""))
    monkeypatch.syspath_prepend(TESTS / "pretend_gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    with Cluster(workers=1) as cluster:
        outcomes = run(cluster, Steps(uses_backbone=True), names(20), size=10).values()
    assert {(each["gpu"], each["cpu_sees"]) for each in outcomes} == {("7", "")}
    assert max(each["batch"] for each in outcomes) > 1
    assert "with 1 GPU worker and 1 CPU worker on this machine" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        ("tcp://127.0.0.1:1", {"workers": 2}, "cannot go with --cluster"),
        ("slurm", {}, "must be a scheduler's address"),
        ("absent.toml", {}, "absent.toml"),
        (None, {"device": "tpu"}, "auto, cpu or cuda"),
        (None, {"workers": 0}, "at least one worker"),
    ],
)
def test_wrong_options_are_refused_at_once(address, options, message):
    with pytest.raises(UsageError, match=message):
        Cluster(address, **options)


DRIVER = """
import sys, toy_jobs
from saliency_flows.cli import app
from saliency_flows.cluster.handle import Cluster

@app.app.command()
def toy(gate: str):
    with Cluster(workers=1) as cluster:
        toy_jobs.run(cluster, toy_jobs.Steps(gate=gate), ["hang-in-deep"])

app.main()
"""


@pytest.mark.parametrize(
    ("victim", "number", "status"),
    [
        ("driver", signal.SIGINT, 130),
        ("driver", signal.SIGTERM, 143),
        ("driver", signal.SIGKILL, -9),
        ("scheduler", signal.SIGKILL, 1),
    ],
)
def test_nothing_is_left_even_of_a_stuck_worker(tmp_path, victim, number, status):
    gate, temporary = tmp_path / "gate", tmp_path / "tmp"
    gate.mkdir()
    temporary.mkdir()
    (gate / "open").touch()
    env = {"PYTHONPATH": str(TESTS), "TMPDIR": str(temporary)}
    with Command("-c", DRIVER, "toy", gate, program=[sys.executable], env=env) as command:
        (worker,) = wait_until(lambda: busy_workers(gate), "the worker to be stuck")
        pid = command.process.pid if victim == "driver" else psutil.Process(worker).ppid()
        os.kill(pid, number)
        assert command.wait(30) == status
        command.assert_nothing_left()
    assert "Traceback" not in command.stderr
    assert victim == "driver" or "Lost the Dask scheduler" in command.stderr
    assert not list(temporary.iterdir())
