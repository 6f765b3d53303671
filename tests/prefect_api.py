"""Prefect's REST API, as its UI uses it."""

import httpx

from services import wait_until

FINAL = ("COMPLETED", "CANCELLED", "FAILED", "CRASHED")


class Api:
    def __init__(self, url):
        self.url = f"{url}/api"
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def __call__(self, path, **body):
        def answered():
            answer = self._client.post(path, json=body)
            return answer.status_code != 503 and answer  # SQLite is busy

        return wait_until(answered, "Prefect").raise_for_status().json()

    def of_run(self, kind, run):
        """A run's logs, artifacts or task runs."""
        if kind == "logs":
            return self("logs/filter", logs={"flow_run_id": {"any_": [run]}})
        return self(f"{kind}/filter", flow_runs={"id": {"any_": [run]}})

    def final_state(self, run):
        def final():
            state = self.of_run("flow_runs", run)[0]["state"]
            return state["type"] in FINAL and state

        return wait_until(final, "the run to end")


def ancestors(task_runs):
    """For the name of each task run, the names of all that it depends on."""
    by_id = {each["id"]: each for each in task_runs}

    def above(run):
        parents = [by_id[x["id"]] for inputs in run["task_inputs"].values() for x in inputs]
        return {name for parent in parents for name in (parent["name"], *above(parent))}

    return {each["name"]: above(each) for each in task_runs}
