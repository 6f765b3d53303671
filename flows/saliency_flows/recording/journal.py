"""What a flow run leaves in Prefect: its messages, its progress and its figures."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect import artifacts
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from saliency_core.errors import SaliencyError
from saliency_core.reports.curves import pr_curve_uri
from saliency_core.reports.escaping import markdown
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_tables import markdown_table
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Job
from saliency_flows.console import transcript

_PROGRESS_SECONDS = 5


@contextmanager
def journal(cluster: Cluster) -> Iterator[None]:
    """Copy what is said, and the progress of the cluster's jobs, to the current flow run."""
    handler, earlier = _RunLog(), cluster.on_progress
    if not transcript.handlers:
        transcript.addHandler(handler)
    cluster.on_progress = _ProgressArtifacts()
    try:
        yield
    finally:
        cluster.on_progress = earlier
        transcript.removeHandler(handler)


def publish_figures(evaluations: Sequence[Evaluation]) -> None:
    about = f"{evaluations[0].method} on {', '.join(each.dataset for each in evaluations)}"
    about = markdown(about)
    table, curve = markdown_table(evaluations), pr_curve_uri(evaluations)
    with suppress(httpx.HTTPError):
        artifacts.create_markdown_artifact(table, "metrics", about)
        artifacts.create_image_artifact(curve, "pr-curve", about)


def hide_expected_tracebacks() -> None:
    """Prefect logs every exception with its traceback. Ours are complete as one sentence."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], SaliencyError):
        record.msg, record.args, record.exc_info = str(record.exc_info[1]), None, None
    return True


class _RunLog(APILogHandler):
    """Remembers its flow run, for other threads speak too and are in no run's context."""

    def __init__(self) -> None:
        super().__init__()
        self._run = flow_run.id

    def emit(self, record: logging.LogRecord) -> None:
        record.flow_run_id = self._run
        super().emit(record)


class _ProgressArtifacts:
    """One bar for each job. A Prefect server that is briefly away must not stop the work."""

    _artifact: Any = None
    _updated = 0.0

    def __call__(self, job: Job, done: int, total: int) -> None:
        if 0 < done < total and time.monotonic() - self._updated < _PROGRESS_SECONDS:
            return
        about = f"{job.label}: {done:,} of {total:,} {job.unit}"
        with suppress(httpx.HTTPError):
            if not done:
                self._artifact = None
                self._artifact = artifacts.create_progress_artifact(0, description=about)
            elif self._artifact:
                artifacts.update_progress_artifact(self._artifact, 100 * done / total, about)
        self._updated = time.monotonic()
