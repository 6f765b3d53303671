"""`infra/prefect.yaml` on a process pool, with a real worker, and Prefect on PostgreSQL."""

import time

import pytest
from PIL import Image

from corpora import identities, numbered, put, rows
from prefect_api import Api
from saliency_flows.recording.server import own_server
from services import BIN, TESTS, Command, postgres, saliency, wait_until


class Pool:
    def __init__(self, api, worker, traps, home):
        self.api, self.worker, self.traps, self.home = api, worker, traps, home
        self.deployments = {each["name"]: each for each in api("deployments/filter")}

    def start(self, name, **parameters):
        path = f"deployments/{self.deployments[name]['id']}/create_flow_run"
        return self.api(path, parameters=parameters)["id"]

    def press(self, run, kind, name):
        """What the UI's buttons send."""
        self.api(f"flow_runs/{run}/set_state", state={"type": kind, "name": name})


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    traps, home = tmp_path_factory.mktemp("traps"), tmp_path_factory.mktemp("home")
    with postgres() as database, own_server(database) as url:
        api = Api(url)
        env = {"PREFECT_API_URL": api.url, "PREFECT_HOME": str(home), "DO_NOT_TRACK": "1"}
        prefect = {"program": (BIN / "prefect", "--no-prompt"), "cwd": TESTS.parent}
        saliency("work-pool", "create", "saliency", "--type", "process", env=env, **prefect)
        saliency("deploy", "--all", "--prefect-file", "infra/prefect.yaml", env=env, **prefect)
        env |= {"PYTHONPATH": str(TESTS / "traps"), "TRAP_FOLDER": str(traps)}
        env |= {"PREFECT_WORKER_QUERY_SECONDS": "1"}
        prefect["cwd"] = home
        with Command("worker", "start", "--pool", "saliency", env=env, **prefect) as worker:
            yield Pool(api, worker, traps, home)


def test_every_parameter_has_a_type_and_a_description_in_its_form(pool):
    assert {"experiment", "predict", "extract", "train", "evaluate"} <= set(pool.deployments)
    for deployment in pool.deployments.values():
        for name, field in deployment["parameter_openapi_schema"]["properties"].items():
            kinds = field.get("anyOf", [field])
            assert all("type" in kind or "$ref" in kind for kind in kinds), name
            assert field.get("description"), name


def test_a_cancelled_run_leaves_no_process_and_its_retry_does_what_is_left(pool, tmp_path):
    photos = numbered(12)
    photos["011.jpg"] += b"GATE"
    paths = sorted(put(tmp_path / "photos", photos).iterdir())
    out = tmp_path / "out"
    given = {"out": str(out), "model": "hs", "cluster": {"workers": 1}}
    given["options"] = {"save": ["crop"], "aspect": "4:5"}
    run = pool.start("predict", images=[str(path) for path in paths], **given)
    wait_until(lambda: list(pool.traps.glob("waiting-*")), "the run to be under way")
    pool.press(run, "CANCELLING", "Cancelling")
    assert pool.api.final_state(run)["type"] == "CANCELLED"
    wait_until(lambda: len(pool.worker.family()) == 1, "all but the worker to end", seconds=60)
    finished = identities(out)
    assert 0 < len(finished) < 12

    # The worker still reports the old process's exit, and would mark an instant retry as crashed.
    time.sleep(8)
    (pool.traps / "open").touch()
    pool.press(run, "SCHEDULED", "AwaitingRetry")
    state = pool.api.final_state(run)
    assert state["type"] == "COMPLETED", f"{state}\n{pool.worker.stderr}"
    reused = int(state["message"].partition(" already done")[0].split()[-1])
    assert 0 < reused <= len(finished)
    assert len(finished.items() & identities(out).items()) == reused
    assert len(rows(out)) == 12
    for row in rows(out).values():
        width, height = Image.open(out / row["crop"]).size
        assert width / height == pytest.approx(0.8, abs=0.02)
    assert sorted(each["type"] for each in pool.api.of_run("artifacts", run)) == [
        *("markdown", "progress")
    ]


def test_a_form_changes_an_experiment_for_one_run_and_failures_show(pool, tmp_path):
    plan = b'out = "out"\npredict = { images = "photos", save = ["cutout"] }'
    put(tmp_path, {"plan.toml": plan, "photos/a.jpg": numbered(1)["000.jpg"]})
    changes = {"file": str(tmp_path / "plan.toml"), "model": "hs"}
    changes["options"] = {"background": "white", "format": "jpg"}
    assert pool.api.final_state(pool.start("experiment", **changes))["type"] == "COMPLETED"
    (row,) = rows(tmp_path / "out").values()
    assert (row["cutout"], row["model"][:2]) == ("cutouts/a.jpg", "hs")

    put(tmp_path, {"photos/b.jpg": b"not a photo"})
    state = pool.api.final_state(run := pool.start("experiment", **changes))
    assert state["type"] == "FAILED"
    assert "Every photo that this run tried has failed (1)" in state["message"]

    def warnings():
        return [log["message"] for log in pool.api.of_run("logs", run) if log["level"] == 30]

    assert wait_until(warnings, "the log")[0].startswith("Failed: predict: b.jpg: ")
    assert not list(pool.home.glob("storage/*")), "Prefect pickled a result"
