"""What a task outwaits, and what it does not."""

import re

import pytest

from corpora import numbered, put, rows
from prefect_api import Api
from services import TESTS, Command, saliency, wait_until


@pytest.fixture
def api(prefect_url, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"{prefect_url}/api")
    monkeypatch.setenv("SALIENCY_TASK_DELAYS", ",".join(["1"] * 40))
    return Api(prefect_url)


def last_run(api):
    return api("flow_runs/filter", sort="START_TIME_DESC", limit=1)[0]


def test_a_lost_scheduler_is_replaced_and_finished_work_is_kept(api, tmp_path):
    photos = numbered(12)
    photos["011.jpg"] += b"GATE"
    (traps := tmp_path / "traps").mkdir()
    env = {"PYTHONPATH": str(TESTS / "traps"), "TRAP_FOLDER": str(traps)}
    arguments = put(tmp_path / "photos", photos), "--out", tmp_path / "out", "--model", "hs"
    with Command("predict", *arguments, "--workers", 1, env=env) as command:
        wait_until(lambda: list(traps.glob("waiting-*")), "the run to be under way")
        for process in command.family("cluster.host"):
            if "keeper" not in " ".join(process.cmdline()):
                process.kill()
        wait_until(lambda: "Trying again in 1 s" in command.stderr, "the retry")
        (traps / "open").touch()
        assert command.wait() == 0, command.stderr
        command.assert_nothing_left()
    computed, reused = re.search(r"(\d+) computed, (\d+) already done", command.stderr).groups()
    assert int(computed) + int(reused) == len(rows(tmp_path / "out")) == 12
    assert int(reused) > 0
    run = last_run(api)
    assert (run["name"], run["state_type"]) == ("predict photos → out", "COMPLETED")
    assert run["parameters"]["images"] == str(tmp_path / "photos")

    def attempts():
        tasks = {x["name"]: x["run_count"] for x in api.of_run("task_runs", run["id"])}
        return "publish: photos" in tasks and tasks

    assert wait_until(attempts, "the tasks")["predict: photos"] == 2


def test_an_outage_of_the_storage_is_outwaited(api, s3_server, s3_url, tmp_path):
    arguments = put(tmp_path, numbered(1)) / "000.jpg", "--out", s3_url, "--model", "hs"
    s3_server.stop()
    with Command("predict", *arguments, env={"SALIENCY_RETRY_SECONDS": "1"}) as command:
        try:
            wait_until(lambda: "Trying again in 1 s" in command.stderr, "the retry")
        finally:
            s3_server.start()
        assert command.wait() == 0, command.stderr
    assert list(rows(s3_url)) == ["000.jpg"]
    assert last_run(api)["state_type"] == "COMPLETED"


def test_wrong_usage_is_not_retried_and_no_password_is_recorded(api, tmp_path):
    photo = "memory://ann:hunter22@photos/a.jpg"
    command = saliency("predict", photo, "--out", tmp_path / "out", "--model", "hs", status=2)
    assert "Trying again" not in command.stderr
    run = last_run(api)
    assert run["state_type"] == "FAILED"
    assert run["state"]["message"] == "There is no file or folder at memory://photos/a.jpg."
    assert run["parameters"]["images"] == "memory://photos/a.jpg"
    assert "hunter22" not in str([run, api.of_run("logs", run["id"])])
