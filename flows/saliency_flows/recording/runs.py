"""Our functions as Prefect's flows and tasks."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.runtime import deployment, flow_run
from prefect.states import State
from prefect.utilities.annotations import opaque

from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import warn
from saliency_flows.recording import retries
from saliency_flows.recording.journal import hide_expected_tracebacks, journal
from saliency_flows.recording.names import recorded, run_name, short_name
from saliency_flows.recording.outcomes import TooManyFailures, conclude, failed
from saliency_flows.recording.server import prefect_api

T = TypeVar("T")
Arguments = Callable[[tuple[Any, ...], dict[str, Any]], AbstractContextManager[dict[str, Any]]]

_MOST_WALKED = 16


class _Call(NamedTuple):
    """The innermost of our flows that is running."""

    subject: str
    cluster: Cluster


_call: ContextVar[_Call | None] = ContextVar("call", default=None)
attempt: ContextVar[int] = ContextVar("attempt", default=0)
"""Of the task that is running, from 1. Nothing that a task calls is a retry itself."""

hide_expected_tracebacks()


class SaliencyFlow(Flow):
    """A flow that brings its own server if none is configured, and shows Prefect no secrets."""

    inline: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Not a subflow: retried from the UI, a run would ask for results that are never stored.
        if _call.get():
            return self.inline(*args, **kwargs)
        options = {key: kwargs.pop(key) for key in ("return_state", "wait_for") if key in kwargs}
        args, kwargs = _unwalked(args, kwargs)
        with nullcontext() if FlowRunContext.get() else prefect_api():
            try:
                return super().__call__(*args, **kwargs, **options)
            except TooManyFailures as failure:  # the run is red, and its summary says why
                return failure.summary

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: recorded(value) for name, value in parameters.items()}


def as_flow(function: Callable[..., Any], arguments: Arguments, name: str) -> SaliencyFlow:
    def inline(*args: Any, **kwargs: Any) -> Any:
        with arguments(args, kwargs) as given:
            subject = short_name(next(iter(given.values())))
            with _setting(_call, _Call(subject, given["cluster"])):
                return function(**given)

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> State:
        with journal():
            try:
                return conclude(inline(*args, **kwargs), flow_run.parameters)
            except Exception as error:  # Prefect would pickle one that reached it
                return failed(error)

    # Results are the files that a flow writes.
    made = SaliencyFlow(
        run,
        name=f"saliency-{name}",
        flow_run_name=lambda: run_name(name, inspect.signature(function), flow_run.parameters),
        description=(inspect.getdoc(function) or "").partition("\n")[0],
        validate_parameters=False,
        persist_result=False,
    )
    made.inline = inline
    return made


def as_task(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        flow = _call.get()
        if flow is None or TaskRunContext.get():
            with _setting(attempt, 1):
                return function(*args, **kwargs)
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        title = name.format(**given) if "{" in name else f"{name}: {flow.subject}"
        delays, attempts = retries.delays(), 0

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            nonlocal attempts
            with _setting(attempt, attempts := attempts + 1):
                return function(*args, **kwargs)

        def should_retry(_task: Any, _run: Any, state: State) -> bool:
            if not retries.may_pass(state.data, attempts > 1 or bool(deployment.id)):
                return False
            flow.cluster.close()  # its client may be dead, and the next job connects afresh
            warn(f"{state.data} Trying again in {delays[attempts - 1]:g} s.")
            return True

        args, kwargs = _unwalked(args, kwargs)
        return Task(
            run,
            name=name.partition("{")[0].rstrip(": "),
            task_run_name=lambda: recorded(title),
            retries=len(delays),
            retry_delay_seconds=delays,
            retry_condition_fn=should_retry,
            cache_policy=NO_CACHE,
            persist_result=False,
        )(*args, **kwargs)

    return call


def _unwalked(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Looking for futures, Prefect would walk every pair of a dataset. It still draws the edge."""

    def guarded(value: Any) -> Any:
        is_plain = value is None or isinstance(value, str | int | float | dict)
        is_short = isinstance(value, list) and len(value) <= _MOST_WALKED
        return value if is_plain or is_short else opaque(value)

    return tuple(map(guarded, args)), {key: guarded(value) for key, value in kwargs.items()}


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
