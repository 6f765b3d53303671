"""The stages as Prefect flows."""

import functools
import inspect
import os
from collections.abc import Callable, Sized
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from pydantic import BaseModel

from saliency_core.io import urls
from saliency_flows.cluster.handle import Cluster
from saliency_flows.evaluate import EvaluateSummary
from saliency_flows.evaluate import evaluate as evaluate_maps
from saliency_flows.experiment import ExperimentSummary
from saliency_flows.experiment import experiment as run_experiment
from saliency_flows.extract import extract as extract_features
from saliency_flows.predict import predict as predict_photos
from saliency_flows.recording.journal import hide_expected_tracebacks, journal, publish_figures
from saliency_flows.recording.server import prefect_api
from saliency_flows.steps.experiment_settings import Experiment, load_experiment

hide_expected_tracebacks()


class StageFlow(Flow):
    """A flow that brings its own server if none is configured, and shows Prefect no secrets."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with nullcontext() if FlowRunContext.get() else prefect_api():
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: _shown(value) for name, value in parameters.items()}


def _shown(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return urls.display(value).encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, BaseModel):
        return {name: _shown(item) for name, item in value}
    if isinstance(value, tuple) and all(isinstance(item, str | int) for item in value):
        return [_shown(item) for item in value]
    if isinstance(value, Experiment):
        return {name: _shown(item) for name, item in vars(value).items()}
    if isinstance(value, Sized):
        return f"{len(value):,} in all"
    return repr(value) if isinstance(value, Cluster) else type(value).__name__


def _flow(stage: Callable[..., Any]) -> StageFlow:
    """The stage with the same parameters, but that `cluster` may be left out."""

    @functools.wraps(stage)
    def run(*args: Any, cluster: Cluster | None = None, **kwargs: Any) -> Any:
        with nullcontext(cluster) if cluster else Cluster() as handle, journal(handle):
            return stage(*args, cluster=handle, **kwargs)

    signature = inspect.signature(stage)
    parameters = [
        each.replace(annotation=Any, default=None if each.name == "cluster" else each.default)
        for each in signature.parameters.values()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    # Results are the files that a stage writes. Prefect would pickle the summary.
    return StageFlow(
        run, name=f"saliency-{stage.__name__}", validate_parameters=False, persist_result=False
    )


def _as_task(name: str, stage: Callable[[], Any]) -> Any:
    return Task(stage, name=name, cache_policy=NO_CACHE, persist_result=False)()


extract = _flow(extract_features)
predict = _flow(predict_photos)


@_flow
@functools.wraps(evaluate_maps)
def evaluate(*args: Any, **kwargs: Any) -> EvaluateSummary:
    summary = evaluate_maps(*args, **kwargs)
    publish_figures([summary.evaluation])
    return summary


@_flow
def experiment(
    file: urls.Location | Experiment, *, cluster: Cluster, on_model_change: str = "refuse"
) -> ExperimentSummary:
    """Run the experiment that a TOML file describes."""
    plan = file if isinstance(file, Experiment) else load_experiment(file)
    summary = run_experiment(plan, cluster=cluster, on_model_change=on_model_change, step=_as_task)
    if summary.evaluations:
        publish_figures(summary.evaluations)
    return summary


@functools.cache
def __getattr__(name: str) -> StageFlow:
    # Training imports LightGBM and PyTorch, which `evaluate` and `hs` must do without.
    if name not in ("train", "reproduce"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _flow(getattr(import_module(f"saliency_flows.{name}"), name))
