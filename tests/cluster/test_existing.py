"""Clusters that someone else started. A worker's GPU label stands in for a GPU."""

import os
import threading

import dask
import pytest

from saliency_core.errors import SaliencyError, UsageError
from saliency_flows.cluster import host
from saliency_flows.cluster.blame import CRASH
from saliency_flows.cluster.handle import Cluster
from services import TESTS, dask_cluster, free_ports, wait_until
from toy_jobs import Steps, busy_workers, names, run

DEEP = Steps(uses_backbone=True)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def labelled():
    with dask_cluster(env=NO_GPU) as servers:
        gpu = servers.add_worker("gpu", "--resources", "GPU=1", env={"WEIGHTS": "1"}, wait=False)
        servers.add_worker("cpu", "--nthreads", 2, env={"PHOTOS": "1"})
        wait_until(lambda: "Registered to" in gpu.stderr)
        yield servers


def test_only_the_deep_step_goes_to_gpu_workers(labelled, capsys):
    photos = ["bad-in-prepare", *names(30), "bad-in-finish"]
    with Cluster(labelled.address) as cluster:
        outcomes = run(cluster, Steps(uses_backbone=True, deep_needs="WEIGHTS"), photos, size=20)
    assert outcomes.pop("bad-in-prepare") == outcomes.pop("bad-in-finish") == "Bad: on purpose."
    assert all(name == each["name"] for name, each in outcomes.items())
    assert {each["workers"] for each in outcomes.values()} == {("cpu", "gpu")}
    assert max(each["batch"] for each in outcomes.values()) > 1
    # It says what the labelled worker really has.
    assert "on cpu, with 1 GPU worker and 1 CPU worker" in capsys.readouterr().err


def test_on_the_cpu_every_worker_does_every_step(labelled):
    with Cluster(labelled.address, device="cpu") as cluster:
        outcomes = run(cluster, DEEP, names(30), size=1).values()
    assert {each["workers"] for each in outcomes} == {("cpu", "cpu"), ("gpu", "gpu")}


@pytest.mark.parametrize(
    ("job", "device", "message"),
    [
        (Steps(needs="PHOTOS"), "auto", r"1 of 2 workers .*\n  gpu: Cannot read the photos"),
        (Steps(uses_backbone=True, deep_needs="WEIGHTS"), "cpu", "cpu: Cannot find the weights"),
        (DEEP, "cuda", "gpu: It is labelled as a GPU worker, but PyTorch finds no GPU"),
    ],
)
def test_workers_that_cannot_do_the_job_are_named_first(labelled, job, device, message):
    with (
        Cluster(labelled.address, device=device) as cluster,
        pytest.raises(UsageError, match=message),
    ):
        run(cluster, job, names(3))


@pytest.fixture
def pretend_gpu(tmp_path):
    """An environment whose `torch` does nothing but claim a GPU."""
    (tmp_path / "torch.py").write_text(
        "class cuda:\n    is_available = device_count = staticmethod(lambda: 1)\n"
    )
    return {"PYTHONPATH": f"{tmp_path}{os.pathsep}{TESTS}"}


def test_a_worker_with_a_gpu_and_no_label_does_every_step_in_batches(pretend_gpu, capsys):
    with (
        dask_cluster(workers=1, env=pretend_gpu) as servers,
        Cluster(servers.address, device="cuda") as cluster,
    ):
        outcomes = run(cluster, DEEP, [*names(12), "crash-in-deep"], size=12)
    assert outcomes.pop("crash-in-deep") == CRASH
    assert {each["device"] for each in outcomes.values()} == {"cuda"}
    assert max(each["batch"] for each in outcomes.values()) > 1
    assert "on cuda, with 1 worker" in capsys.readouterr().err


def test_a_photo_that_crashes_the_gpu_worker_is_found(pretend_gpu):
    env = {**pretend_gpu, "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    with dask_cluster(workers=1, env=env) as servers, Cluster(servers.address) as cluster:
        servers.add_worker("gpu", "--resources", "GPU=1")
        outcomes = run(cluster, DEEP, ["first", "crash-in-deep", *names(10)], size=12)
    assert {name for name, each in outcomes.items() if each == CRASH} == {"crash-in-deep"}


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
        with pytest.raises(UsageError, match="Cannot reach a Dask scheduler"):
            run(Cluster(servers.address), DEEP, names(2))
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
