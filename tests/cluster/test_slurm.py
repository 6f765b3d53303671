"""Jobs on a real one-machine Slurm."""

import os
import subprocess
import sys
import threading

import pytest

from corpora import numbered, put, rows
from saliency_core.errors import SaliencyError, UsageError
from saliency_flows.cluster.handle import Cluster
from services import BIN, PRETEND_GPU, TESTS, Command, slurm_says, wait_until
from toy_jobs import Steps, busy_workers, names, run

CPU = '[cpu]\ncores = 2\nmemory = "2GB"\n'
GPU = '[gpu]\nmemory = "2GB"\n'


@pytest.fixture
def describe(tmp_path, monkeypatch):
    def write(text):
        file = tmp_path / "my cluster" / "slurm.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f'interface = "lo"\n{text}')
        return file

    monkeypatch.setenv("PYTHONPATH", PRETEND_GPU["PYTHONPATH"])
    return write


@pytest.fixture
def queue(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm["SLURM_CONF"])

    def jobs(*options):
        return slurm_says(slurm, "squeue", "-h", "-o", "%i", *options)

    yield jobs
    wait_until(lambda: not jobs(), "the jobs to be cancelled")


def test_cpu_and_gpu_jobs_share_the_steps(queue, describe):
    file = describe(CPU + GPU)
    with Cluster(file) as cluster:
        outcomes = run(cluster, Steps(uses_backbone=True), names(12)).values()
        assert sorted(queue("-o", "%b")) == ["N/A", "gres:gpu:1"]
    assert {(each["workers"][0][:3], each["workers"][1][:3]) for each in outcomes} == {
        ("cpu", "gpu")
    }
    assert {path.suffix for path in (file.parent / "slurm-logs").iterdir()} == {".log"}


def test_a_job_whose_time_runs_out_is_replaced(queue, slurm, describe, tmp_path):
    def expire():
        try:
            wait_until(lambda: busy_workers(tmp_path))
            (job,) = queue()
            slurm_says(slurm, "scontrol", "update", f"JobId={job}", "EndTime=now+1")
            wait_until(lambda: job in queue("--states=TIMEOUT"), "the job to time out")
        finally:
            (tmp_path / "open").touch()

    threading.Thread(target=expire).start()
    with Cluster(describe('[cpu]\nmemory = "2GB"\n' + GPU)) as cluster:
        run(cluster, Steps(gate=str(tmp_path)), names(8))
        outcomes = run(cluster, Steps(), names(2)).values()
        assert {each["workers"][0] for each in outcomes} == {f"cpu-{queue()[0]}"}
    assert len(queue("--states=TIMEOUT")) == 1


def test_a_killed_driver_leaves_no_job_waiting(queue, describe):
    file = describe(CPU + 'directives = ["--hold"]\n')
    script = "import sys, toy_jobs, saliency_flows as s; "
    script += "toy_jobs.run(s.Cluster(sys.argv[1]), toy_jobs.Steps(), ['a'])"
    with Command("-c", script, file, program=[sys.executable]) as driver:
        wait_until(lambda: "Waiting for a worker on Slurm" in driver.stderr)
        assert queue()
    wait_until(lambda: not queue(), "the job to be cancelled", seconds=30)


def test_jobs_that_cannot_start_stop_the_run(queue, describe):
    with (
        Cluster(describe('python = "/absent"\n' + CPU)) as cluster,
        pytest.raises(SaliencyError, match="before their workers connect") as caught,
    ):
        run(cluster, Steps(), names(2))
    with open(str(caught.value).partition("log is ")[2]) as log:  # noqa: PTH123
        assert "/absent" in log.read()


def test_slurms_refusal_is_passed_on(queue, describe):
    with pytest.raises(UsageError, match="nvalid partition"):
        run(Cluster(describe(CPU + 'partition = "absent"\n')), Steps(), names(2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"needs a \[cpu\] table"),
        (CPU + "jbos = 2", "did you mean jobs"),
        ('[cpu]\nmemory = "16"', "with its unit"),
        (CPU + 'walltime = "2h"', "HH:MM:SS"),
        (CPU + 'partition = "a\\nrm x"', "cpu.partition"),
    ],
)
def test_mistakes_in_the_file(describe, text, message):
    with pytest.raises(UsageError, match=message):
        Cluster(describe(text))


def test_cuda_needs_gpu_jobs(describe):
    with pytest.raises(UsageError, match=r"no \[gpu\] table"):
        Cluster(describe(CPU), device="cuda")


def test_the_command_runs_as_a_job_and_starts_jobs_of_its_own(queue, slurm, describe, tmp_path):
    photos, out = put(tmp_path / "photos", numbered(3)), tmp_path / "out"
    arguments = "predict", photos, "--out", out, "--model", "hs", "--cluster", describe(CPU)
    command = "sbatch", "--wait", TESTS.parent / "infra/slurm/driver.sbatch", *arguments
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(command, cwd=tmp_path, env=env, check=True, timeout=300)
    assert len(rows(out)) == 3
    assert "2 workers on Slurm" in next(tmp_path.glob("slurm-*.out")).read_text()
