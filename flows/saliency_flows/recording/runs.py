"""Our functions as Prefect's flows and tasks."""

import functools
import os
from collections.abc import Callable, Sized
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.utilities.annotations import opaque
from pydantic import BaseModel

from saliency_core.io import urls
from saliency_flows.cluster.handle import Cluster
from saliency_flows.recording.journal import hide_expected_tracebacks, journal
from saliency_flows.recording.outcomes import publish
from saliency_flows.recording.server import prefect_api

Arguments = Callable[[tuple[Any, ...], dict[str, Any]], AbstractContextManager[dict[str, Any]]]

attempt: ContextVar[int] = ContextVar("attempt", default=1)

hide_expected_tracebacks()


class SaliencyFlow(Flow):
    """A flow that brings its own server if none is configured, and shows Prefect no secrets."""

    inline: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _in_our_flow():
            return self.inline(*args, **kwargs)
        with nullcontext() if FlowRunContext.get() else prefect_api():
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: _shown(value) for name, value in parameters.items()}


def as_flow(function: Callable[..., Any], arguments: Arguments) -> SaliencyFlow:
    def inline(*args: Any, **kwargs: Any) -> Any:
        with arguments(args, kwargs) as given:
            return function(**given)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with arguments(args, kwargs) as given, journal(given["cluster"]):
            summary = function(**given)
        publish(summary)
        return summary

    # Results are the files that a flow writes. Prefect would pickle the summary.
    made = SaliencyFlow(
        run, name=f"saliency-{function.__name__}", validate_parameters=False, persist_result=False
    )
    made.inline = inline
    return made


def as_task(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    made = Task(
        function,
        name=name.partition(" {")[0],
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
    )

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not _in_our_flow() or TaskRunContext.get():
            return function(*args, **kwargs)
        # Prefect would walk through every pair of a dataset, looking for futures.
        return made(*map(opaque, args), **{key: opaque(x) for key, x in kwargs.items()})

    return call


def _in_our_flow() -> bool:
    context = FlowRunContext.get()
    return bool(context and isinstance(context.flow, SaliencyFlow))


def _shown(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return urls.display(value).encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, BaseModel | dict):
        return {name: _shown(item) for name, item in dict(value).items()}
    if isinstance(value, tuple) and all(isinstance(item, str | int) for item in value):
        return [_shown(item) for item in value]
    if isinstance(value, Sized):
        return f"{len(value):,} in all"
    return repr(value) if isinstance(value, Cluster) else type(value).__name__
