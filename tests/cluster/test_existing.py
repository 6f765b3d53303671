"""Clusters that someone else started. A GPU is pretended."""

import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import dask
import pytest
from distributed import Client, get_task_stream

from saliency_core.errors import SaliencyError, UsageError
from saliency_flows.cluster import host
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import CRASH
from services import PRETEND_GPU, TESTS, dask_cluster, free_ports, wait_until
from toy_jobs import Steps, busy_workers, names, run

DEEP = Steps(uses_backbone=True)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def labelled():
    with dask_cluster() as servers:
        env = PRETEND_GPU | {"WEIGHTS": "1"}
        gpu = servers.add_worker("gpu", "--resources", "GPU=1", env=env, wait=False)
        servers.add_worker("cpu", "--nthreads", 2, env=NO_GPU | {"PHOTOS": "1"})
        wait_until(lambda: "Registered to" in gpu.stderr)
        yield servers


def test_only_the_deep_step_goes_to_gpu_workers(labelled, capsys):
    bad = ["bad-in-prepare", "bad-in-deep", "bad-in-finish"]
    with Cluster(labelled.address) as cluster:
        job = Steps(uses_backbone=True, deep_needs="WEIGHTS")
        photos = [*names(64), *bad, "bug-in-deep", "last"]
        watcher = Client(labelled.address, set_as_default=False)
        with closing(watcher), get_task_stream(watcher) as stream:
            outcomes = run(cluster, job, photos, size=cluster.shard_size(job, len(photos)))
    assert {outcomes.pop(name) for name in bad} == {"Bad: on purpose."}
    assert outcomes.pop("bug-in-deep") == "Unexpected error: ZeroDivisionError: on purpose."
    assert all(name == each["name"] for name, each in outcomes.items())
    assert {each["workers"] for each in outcomes.values()} == {("cpu", "gpu")}
    assert {outcomes[name]["batch"] for name in names(64)} == {32}
    tasks = Counter(task["key"][0].partition("-")[0] for task in stream.data)
    assert tasks == {"trees": 3, "backbone": 3, "contrasts": 3}
    assert "on cuda, with 1 GPU worker and 1 CPU worker" in capsys.readouterr().err


def test_on_the_cpu_every_worker_does_every_step(labelled):
    with Cluster(labelled.address, device="cpu") as cluster:
        outcomes = run(cluster, DEEP, names(30), size=1).values()
    assert {each["workers"] for each in outcomes} == {("cpu", "cpu"), ("gpu", "gpu")}


@pytest.mark.parametrize(
    ("job", "device", "message"),
    [
        (Steps(needs="PHOTOS"), "auto", r"1 of 2 workers .*\n  gpu: Cannot read the photos"),
        (Steps(uses_backbone=True, deep_needs="WEIGHTS"), "cpu", "cpu: Cannot find the weights"),
    ],
)
def test_workers_that_cannot_do_the_job_are_named_first(labelled, job, device, message):
    with (
        Cluster(labelled.address, device=device) as cluster,
        pytest.raises(UsageError, match=message),
    ):
        run(cluster, job, names(3))


def test_a_labelled_worker_without_a_gpu_is_one_more_cpu_worker(capsys):
    with dask_cluster(workers=1, env=NO_GPU) as servers:
        servers.add_worker("gpu", "--resources", "GPU=1")
        with Cluster(servers.address) as cluster:
            outcomes = run(cluster, DEEP, names(30), size=1).values()
        assert {each["workers"] for each in outcomes} == {("worker-0",) * 2, ("gpu",) * 2}
        assert "gpu is used as a CPU worker: PyTorch finds no GPU" in capsys.readouterr().err
        with (
            Cluster(servers.address, device="cuda") as cluster,
            pytest.raises(UsageError, match="gpu: It is labelled as a GPU worker, but PyTorch"),
        ):
            run(cluster, DEEP, names(3))


def test_gpu_workers_share_the_batches_and_contrasts_run_where_their_trees_lie():
    with dask_cluster(env=PRETEND_GPU) as servers, Cluster(servers.address) as cluster:
        labels = {"gpu-0": ("--resources", "GPU=1"), "gpu-1": ("--resources", "GPU=1")}
        kinds = labels | dict.fromkeys(("cpu-0", "cpu-1", "cpu-2"), ())
        started = [
            servers.add_worker(name, *more, "--no-nanny", wait=False)
            for name, more in kinds.items()
        ]
        wait_until(lambda: all("Registered to" in each.stderr for each in started))
        outcomes = run(cluster, Steps(uses_backbone=True, naps=True), names(60), size=1).values()
    gpus = Counter(each["on"] for each in outcomes)
    assert set(gpus) == set(labels)
    assert min(gpus.values()) >= 18
    assert {each["workers"][0] for each in outcomes} == kinds.keys() - labels.keys()
    assert sum(each["segmented_once"] for each in outcomes) >= 45


def test_a_worker_that_joins_and_cannot_do_the_job_is_left_out(tmp_path, capsys):
    def join_then_open():
        try:
            wait_until(lambda: busy_workers(tmp_path))
            servers.add_worker("blind")
            wait_until(lambda: "Leaving out worker blind: Cannot read" in capsys.readouterr().err)
        finally:
            (tmp_path / "open").touch()

    with dask_cluster() as servers, Cluster(servers.address) as cluster:
        servers.add_worker("able", env={"PHOTOS": "1"})
        with ThreadPoolExecutor() as pool:
            joining = pool.submit(join_then_open)
            outcomes = run(cluster, Steps(needs="PHOTOS", gate=str(tmp_path)), names(20), size=1)
        joining.result()
    assert {each["workers"][0] for each in outcomes.values()} == {"able"}


def test_a_worker_with_a_gpu_and_no_label_does_every_step_in_batches(capsys):
    with (
        dask_cluster(workers=1, env=PRETEND_GPU) as servers,
        Cluster(servers.address, device="cuda") as cluster,
    ):
        outcomes = run(cluster, DEEP, names(12), size=12)
        outcomes |= run(cluster, DEEP, ["first", "crash-in-deep"])
    assert outcomes.pop("crash-in-deep") == CRASH
    assert {each["device"] for each in outcomes.values()} == {"cuda"}
    assert max(each["batch"] for each in outcomes.values()) > 1
    assert "on cuda, with 1 worker" in capsys.readouterr().err


def test_a_photo_that_crashes_the_gpu_worker_is_found_and_a_cuda_error_costs_none(tmp_path):
    env = {**PRETEND_GPU, "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    with dask_cluster(workers=1, env=env) as servers, Cluster(servers.address) as cluster:
        servers.add_worker("gpu", "--resources", "GPU=1")
        outcomes = run(cluster, DEEP, ["first", "crash-in-deep", *names(10)], size=12)
        outcomes |= run(cluster, DEEP, ["before", f"cuda-error-in-deep:{tmp_path}/once"])
    assert (tmp_path / "once").exists()
    assert {name: each for name, each in outcomes.items() if isinstance(each, str)} == {
        "crash-in-deep": CRASH
    }


def test_an_unlabelled_cluster_with_tls(tmp_path, monkeypatch):
    host.write_credentials(tmp_path)
    settings = {"require-encryption": True, "tls.ca-file": str(tmp_path / "cert.pem")}
    for role in ("client", "scheduler", "worker"):
        settings |= {
            f"tls.{role}.{part}": str(tmp_path / f"{part}.pem") for part in ("cert", "key")
        }
    settings = {f"distributed.comm.{key}": value for key, value in settings.items()}
    env = {
        "DASK_" + key.replace(".", "__").replace("-", "_").upper(): str(value)
        for key, value in settings.items()
    }
    with dask_cluster(workers=1, protocol="tls", env=env | NO_GPU) as servers:
        before = set(threading.enumerate())
        with pytest.raises(UsageError, match="Cannot reach a Dask scheduler") as refused:
            run(Cluster(servers.address), DEEP, names(2))
        # `refused` keeps the failed client from the garbage collector, which would close it.
        assert "IO loop" not in [each.name for each in set(threading.enumerate()) - before], refused
        with dask.config.set(settings):
            with Cluster(servers.address) as cluster:
                assert run(cluster, DEEP, ["a"])["a"]["workers"] == ("worker-0", "worker-0")
            with (
                Cluster(servers.address, device="cuda") as cluster,
                pytest.raises(UsageError, match=r"no worker on .* has a GPU"),
            ):
                run(cluster, DEEP, ["a"])
        assert servers.scheduler.process.poll() is None


def test_no_worker_then_one_of_another_version(tmp_path, monkeypatch):
    monkeypatch.setenv("SALIENCY_WAIT_SECONDS", "1")
    metadata = tmp_path / "saliency_flows-0.0.1.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Name: saliency-flows\nVersion: 0.0.1\n")
    with dask_cluster() as servers, Cluster(servers.address) as cluster:
        with pytest.raises(SaliencyError, match="There has been no worker"):
            run(cluster, Steps(), names(2))
        monkeypatch.delenv("SALIENCY_WAIT_SECONDS")
        servers.add_worker("old", env={"PYTHONPATH": f"{tmp_path}{os.pathsep}{TESTS}"})
        with pytest.raises(UsageError, match=r"It has saliency-flows 0\.0\.1, not"):
            run(cluster, Steps(), names(2))


def test_a_lost_scheduler_stops_the_run(tmp_path):
    with dask_cluster(workers=1) as servers, Cluster(servers.address) as cluster:

        def kill():
            wait_until(lambda: busy_workers(tmp_path))
            servers.scheduler.process.kill()

        threading.Thread(target=kill).start()
        with pytest.raises(SaliencyError, match="Lost the Dask scheduler"):
            run(cluster, Steps(gate=str(tmp_path)), names(8))


def test_an_absent_scheduler_is_refused():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(UsageError, match="Cannot reach a Dask scheduler"),
    ):
        run(Cluster(f"tcp://127.0.0.1:{free_ports(1)[0]}"), Steps(), names(2))


def test_a_paused_worker_is_left_out_and_if_all_are_the_run_ends_with_the_cause():
    never_killed = {"DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE": "false"}
    with dask_cluster(env=never_killed) as servers, Cluster(servers.address) as cluster:
        servers.add_worker("small", "--memory-limit", "60MiB", "--no-nanny")
        with pytest.raises(
            SaliencyError, match=r"small: Dask has paused it.* of its 60 MiB.*needs"
        ):
            run(cluster, Steps(), names(4), size=1)
        servers.add_worker("roomy")
        outcomes = run(cluster, Steps(), names(12), size=1).values()
    assert {each["workers"] for each in outcomes} == {("roomy", "roomy")}
