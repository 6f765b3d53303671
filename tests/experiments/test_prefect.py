"""`run`, `schedule` and the flows, against real Prefect, Dask and S3 servers."""

import json
import os
import shutil
import signal
import subprocess
import sys
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from PIL import Image

from corpora import numbered, put, rows
from prefect_api import Api, ancestors
from saliency_core.io import files, listing, urls
from services import TESTS, Command, dask_cluster, saliency, wait_until
from support import copy_pairs, require

PLAN = """
out = "out"
train = { dataset = "train", recipe = "tiny.toml" }
test = { sod = "sod" }
"""
NIGHTLY = 'out = "out"\nmodel = "hs"\npredict = { images = "photos" }\n'


@pytest.fixture
def api(prefect_url, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"{prefect_url}/api")
    return Api(prefect_url)


@pytest.fixture
def nightly(tmp_path):
    put(tmp_path / "photos", numbered(3))
    return put(tmp_path, {"nightly.toml": NIGHTLY.encode()}) / "nightly.toml"


def test_run_brings_its_own_servers_and_leaves_none(nightly):
    command = saliency("run", nightly)
    assert "Starting a temporary Prefect server" in command.stderr
    assert len(rows(nightly.parent / "out")) == 3
    command.assert_nothing_left()


def test_a_single_command_with_no_server_does_not_import_prefect(nightly):
    arguments = nightly.parent / "photos/000.jpg", "--out", nightly.parent / "out", "--model", "hs"
    env = {"PYTHONPROFILEIMPORTTIME": "1", "PREFECT_HOME": str(nightly.parent)}
    lines = saliency("predict", *arguments, env=env).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "saliency_flows.orchestration" in imported
    assert "prefect" not in imported


def test_a_killed_run_leaves_no_server(nightly):
    with Command("run", nightly) as command:
        wait_until(lambda: command.family("uvicorn"), "its server")
        command.process.kill()
        command.assert_nothing_left()


def test_the_whole_experiment_on_s3_with_workers_that_share_no_folder(
    api, s3_url, s3_server, tmp_path
):
    given = tmp_path / "given"
    copy_pairs("duts-train", 10, given / "train")
    for path in sorted(copy_pairs("sod", 3, given / "sod").glob("*/*"))[::3]:
        Image.open(path).resize((240, 160)).save(
            given / "train" / path.parent.name / f"leak{path.suffix}"
        )
    shutil.copy(TESTS / "tiny.toml", given)
    (given / "plan.toml").write_text(PLAN)
    for found in listing.walk(given):
        files.write_bytes(urls.join(s3_url, found.name), files.read_bytes(found.url))
    shutil.rmtree(given)

    hide = 'mount -t tmpfs none "$0" && exec "$@"'
    apart = ("unshare", "--map-root-user", "--mount", "sh", "-c", hide, tmp_path)
    require(subprocess.run([*apart, "true"]).returncode == 0, "needs mount namespaces")
    with dask_cluster() as servers:
        servers.add_worker("apart", prefix=apart)
        arguments = "run", f"{s3_url}/plan.toml", "--cluster", servers.address
        command = saliency(*arguments, cwd=tmp_path, env={"TMPDIR": str(tmp_path)})

    assert "in a test set too: 1 of 11 photos (leak is sod/" in command.stderr
    metrics = json.loads(files.read_bytes(f"{s3_url}/out/test/sod/metrics.json"))
    assert metrics["images"] == 3
    assert f"max_f {metrics['max_f']:.4f}" in " ".join(command.stdout.split())
    stored = {found.name: files.read_bytes(found.url) for found in listing.walk(f"{s3_url}/out")}
    assert {"report.html", "models/current", f"models/{metrics['method']}/model.json"} <= set(
        stored
    )

    wait_until(lambda: "report: plan.toml" in str(api("task_runs/filter")), "the last task")
    ours = {"name": {"any_": ["saliency-experiment"]}}
    (run,) = api("flow_runs/filter", flows=ours, sort="START_TIME_DESC", limit=1)
    recorded = {kind: api.of_run(kind, run["id"]) for kind in ("task_runs", "logs", "artifacts")}
    recorded["run"] = run
    assert sorted(each["key"] or each["type"] for each in recorded["artifacts"]) == [
        *("metrics", "pr-curve", "progress", "report")
    ]
    assert (run["name"], run["parameters"]["file"]) == ("experiment plan.toml", arguments[1])
    assert "does not become current. On 10 validation photos" in run["state"]["message"]
    model = metrics["method"]
    upstream = ancestors(recorded["task_runs"])
    chain = ["check for leaks: plan.toml", "extract: train", "fit: train", "validate: train"]
    chain += [f"promote: {model}", "predict: sod", "evaluate: sod", "report: plan.toml"]
    for earlier, later in pairwise(chain):
        assert earlier in upstream[later]
    everything = [*stored.values(), json.dumps(recorded).encode(), command.stderr.encode()]
    assert not any(s3_server.secret.encode() in each for each in everything)


def test_single_steps_are_flows_from_the_command_and_from_python(api, nightly):
    photos, out = nightly.parent / "photos", nightly.parent / "out"
    saliency("predict", photos / "000.jpg", "--out", out, "--model", "hs", "--save", "map,mask")
    program = "import sys, saliency_flows as s; print(s.evaluate(*sys.argv[1:]).evaluation.images)"
    assert saliency(out, out / "masks", program=(sys.executable, "-c", program)).stdout == "1\n"
    for name in ("saliency-predict", "saliency-evaluate"):
        (run,) = api("flow_runs/filter", flows={"name": {"any_": [name]}})
        assert run["state_type"] == "COMPLETED"


def test_a_schedule_predicts_what_is_new_and_its_runs_do_not_overlap(api, nightly, tmp_path):
    (traps := tmp_path / "traps").mkdir()
    put(tmp_path / "photos", {"002.jpg": numbered(3)["002.jpg"] + b"GATE"})
    env = {
        "PYTHONPATH": str(TESTS / "traps"),
        "TRAP_FOLDER": str(traps),
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    }
    later = datetime.now(ZoneInfo("Asia/Tokyo")) + timedelta(hours=12)
    options = "--cron", f"30 {later.hour} * * *", "--timezone", "Asia/Tokyo", "--workers", 1
    with Command("schedule", nightly, *options, env=env) as command:
        (deployment,) = wait_until(lambda: api("deployments/filter"), "the deployment")

        def runs():
            return api("flow_runs/filter", deployments={"id": {"any_": [deployment["id"]]}})

        def start():
            return api(f"deployments/{deployment['id']}/create_flow_run")["id"]

        def outcome(run):
            def final():
                state = next(each["state_type"] for each in runs() if each["id"] == run)
                return state in ("COMPLETED", "CANCELLED", "FAILED", "CRASHED") and state

            return wait_until(final, "the run to end")

        first = start()
        wait_until(lambda: list(traps.glob("waiting-*")), "the first run to be under way")
        assert outcome(start()) == "CANCELLED"
        (traps / "open").touch()
        assert outcome(first) == "COMPLETED"

        put(tmp_path / "photos", {"003.jpg": numbered(4)["003.jpg"]})
        wait_until(lambda: not command.family("prefect.flow_engine"), "the first run's process")
        assert outcome(start()) == "COMPLETED"
        assert "1 computed, 3 already done" in command.stderr

        planned = wait_until(lambda: [each for each in runs() if each["auto_scheduled"]], "a plan")
        due = datetime.fromisoformat(planned[0]["expected_start_time"])
        assert f"{due.astimezone(ZoneInfo('Asia/Tokyo')):%H:%M}" == f"{later:%H}:30"
        command.process.send_signal(signal.SIGTERM)
        command.wait(30)
        assert "Traceback" not in command.stderr, command.stderr
        command.assert_nothing_left()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--cron", "nightly"), "not a cron expression"),
        (("--cron", "0 2 * * *", "--timezone", "Mars"), "not a time zone"),
    ],
)
def test_a_bad_schedule_is_refused(nightly, options, message):
    assert message in saliency("schedule", nightly, *options, status=2).stderr


SPEAKS_FROM_A_THREAD = """
import saliency_flows
from concurrent.futures import ThreadPoolExecutor
from prefect.client.orchestration import get_client
from prefect.logging.handlers import APILogHandler
from saliency_flows.console import say
from saliency_flows.recording.journal import journal
from saliency_flows.recording.server import prefect_api
import prefect

@prefect.flow
def speak():
    with journal(), ThreadPoolExecutor(1) as pool:
        pool.submit(say, "From a thread.").result()

with prefect_api():
    speak()
    APILogHandler().flush()
    print(*(log.message for log in get_client(sync_client=True).read_logs()))
"""


def test_a_message_from_another_thread_reaches_our_server_and_starts_no_other(tmp_path):
    env = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    env |= {"PREFECT_HOME": str(tmp_path), "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    command = [sys.executable, "-c", SPEAKS_FROM_A_THREAD]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert "From a thread." in done.stdout
    assert not (tmp_path / "prefect.db").exists()
