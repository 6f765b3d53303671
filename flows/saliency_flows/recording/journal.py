"""What a flow run leaves in Prefect: its messages, its progress and its figures."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

import httpx
from prefect import artifacts
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from saliency_core.errors import SaliencyError
from saliency_core.io import urls
from saliency_core.reports.curves import pr_curve_uri
from saliency_core.reports.escaping import markdown
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_tables import markdown_table
from saliency_flows import progress
from saliency_flows.console import transcript

_PROGRESS_SECONDS = 5


@contextmanager
def journal() -> Iterator[None]:
    """Copy what is said, and what the progress bars show, to the current flow run."""
    handler = _RunLog()
    transcript.addHandler(handler)
    token = progress.watcher.set(_ProgressArtifact())
    try:
        yield
    finally:
        progress.watcher.reset(token)
        transcript.removeHandler(handler)


def publish_figures(evaluations: Sequence[Evaluation]) -> None:
    methods = ", ".join(dict.fromkeys(each.method for each in evaluations))
    datasets = ", ".join(dict.fromkeys(each.dataset for each in evaluations))
    about = markdown(f"{methods} on {datasets}")
    # Beneath an image artifact the UI prints its URL, which here is the whole picture.
    curve = f"![Precision against recall]({pr_curve_uri(evaluations)})"
    with suppress(httpx.HTTPError):
        artifacts.create_markdown_artifact(markdown_table(evaluations), "metrics", about)
        artifacts.create_markdown_artifact(curve, "pr-curve", about)


def publish_report(url: str) -> None:
    """As text: a browser follows no link from the UI to a file or a bucket."""
    with suppress(httpx.HTTPError):
        place = markdown(urls.display(url))
        artifacts.create_markdown_artifact(f"The report is {place}", "report", place)


def hide_expected_tracebacks() -> None:
    """Prefect logs every exception with its traceback. Ours are complete as one sentence."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], SaliencyError):
        record.msg, record.args, record.exc_info = str(record.exc_info[1]), None, None
    return True


class _RunLog(APILogHandler):
    """Remembers its flow run's context, for other threads speak too and have none.

    Without the server's address from there, Prefect would start a server that reports usage.
    """

    def __init__(self) -> None:
        super().__init__()
        self._run, self._context = flow_run.id, copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        if flow_run.id is None:
            self._context.copy().run(super().emit, record)
        elif flow_run.id == self._run:  # else it is from a run in another thread
            super().emit(record)


class _ProgressArtifact:
    """One bar, which each job takes over. A server that is briefly away must not stop the work."""

    def __init__(self) -> None:
        context = FlowRunContext.get()
        assert context
        assert context.flow_run
        self._client: Any = context.client
        self._run = context.flow_run.id
        self._artifact: UUID | None = None
        self._updated = 0.0

    def __call__(self, text: str, share: float) -> None:
        if 0 < share < 1 and time.monotonic() - self._updated < _PROGRESS_SECONDS:
            return
        shown: dict[str, Any] = {"data": round(100 * share), "description": markdown(text)}
        with suppress(httpx.HTTPError):
            self._artifact = self._artifact or self._earlier_bar()
            if self._artifact:
                self._client.update_artifact(self._artifact, ArtifactUpdate(**shown))
            else:
                bar = ArtifactCreate(type="progress", flow_run_id=self._run, **shown)
                self._artifact = self._client.create_artifact(bar).id
        self._updated = time.monotonic()

    def _earlier_bar(self) -> UUID | None:
        """That of a run which is now being retried."""
        wanted = ArtifactFilter.model_validate(
            {"flow_run_id": {"any_": [self._run]}, "type": {"any_": ["progress"]}}
        )
        return next((bar.id for bar in self._client.read_artifacts(artifact_filter=wanted)), None)
