"""The files in infra/. Compose is validated and its commands are run, without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from contextlib import ExitStack

import pytest

from corpora import InProcess, numbered, outputs, put, rows, tar_of
from saliency_core.io.settings import load_toml
from saliency_flows.cluster.slurm_settings import SlurmSettings
from saliency_flows.predict import predict
from services import BIN, PRETEND_GPU, TESTS, Command, free_ports, listening, saliency, wait_until
from support import require

INFRA = TESTS.parent / "infra"


@pytest.fixture
def compose(tmp_path):
    """The services, as Compose resolves them for a scheduler on loopback."""
    require(shutil.which("docker-compose"), "needs docker-compose: run .ci/install-services")
    env = os.environ | {
        "DATA": str(tmp_path),
        "OWNER": "1000:1000",
        "POSTGRES_PASSWORD": "unused",
        "SCHEDULER_HOST": "127.0.0.1",
        "SCHEDULER_PORT": str(free_ports(1)[0]),
        "CPU_WORKERS": "1",
    }
    command = ["docker-compose", "--profile", "gpu", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=INFRA, env=env))["services"]


def test_ports_are_published_on_loopback_and_images_are_not_root(compose):
    published = [port for service in compose.values() for port in service.get("ports", ())]
    assert [port["host_ip"] for port in published] == ["127.0.0.1"] * 2
    stages = (INFRA / "Dockerfile").read_text().split("\nFROM ")
    for target in {
        service["build"]["target"] for service in compose.values() if "build" in service
    }:
        (stage,) = (stage for stage in stages if stage.startswith(f"base AS {target}\n"))
        assert stage.rstrip().rpartition("\nUSER ")[2].startswith("saliency")


def test_workers_get_temporary_credentials_and_a_region(compose):
    for name in ("cpu-worker", "gpu-worker"):
        assert {"AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION"} <= set(compose[name]["environment"])


def test_its_scheduler_and_workers_predict(compose, tmp_path):
    port = int(compose["scheduler"]["ports"][0]["published"])
    with ExitStack() as stack:

        def start(name):
            program, *arguments = compose[name]["command"]
            env = {
                key: value for key, value in compose[name].get("environment", {}).items() if value
            }
            env |= PRETEND_GPU if name == "gpu-worker" else {}
            return stack.enter_context(Command(*arguments, program=(BIN / program,), env=env))

        start("scheduler")
        wait_until(lambda: listening(port), "the scheduler")
        workers = [start("cpu-worker"), start("gpu-worker")]
        wait_until(lambda: all("Registered to" in each.stderr for each in workers), "the workers")
        photos, out = (
            put(tmp_path / "photos", numbered(5) | {"a.tar": tar_of(numbered(3))}),
            tmp_path / "out",
        )
        said = saliency(
            "predict", photos, "--out", out, "--cluster", f"tcp://127.0.0.1:{port}"
        ).stderr
    assert "with 1 GPU worker and 1 CPU worker" in said
    predict(photos, tmp_path / "plain", cluster=InProcess())
    assert [row["status"] for row in rows(out).values()] == ["ok"] * 8
    assert outputs(out) == outputs(tmp_path / "plain")


@pytest.mark.parametrize(("name", "has_gpu"), [("cpu", False), ("gpu", True)])
def test_the_slurm_files_are_valid(name, has_gpu):
    assert bool(load_toml(INFRA / f"slurm/{name}.toml", SlurmSettings).gpu) == has_gpu


def test_the_cpu_image_asks_for_the_pytorch_that_the_package_states():
    pipeline = re.search(r"RUN (grep .*) >/tmp/torch.txt", (INFRA / "Dockerfile").read_text())[1]
    command = pipeline.replace("/source/", "")
    asked = subprocess.check_output(command, shell=True, cwd=INFRA.parent, text=True).split()
    stated = tomllib.loads((INFRA.parent / "pyproject.toml").read_text())["project"]
    assert asked == [each for each in stated["dependencies"] if each.startswith("torch")]
    assert len(asked) == 2
