"""Score models on datasets without writing a map, and set them side by side."""

# ruff: noqa: PT028

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from saliency_core.errors import UsageError
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.pairs import distinct_names
from saliency_core.io import urls
from saliency_core.io.documents import write_document
from saliency_core.models.loading import load_model, resolve_model
from saliency_core.reports.comparison import USUAL_FIGURES, Comparison, check_figures
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import COMPARISON_FILES, TESTED, Folder
from saliency_core.reports.evaluation_sources import Sources
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, MaskValues, in_form
from saliency_flows.steps.comparing import write_with_figures
from saliency_flows.steps.evaluating import EvaluateSummary, Evaluating

Locations = Annotated[urls.Location | Sequence[urls.Location], in_form(list[str])]


@dataclass(frozen=True)
class ModelsSummary:
    evaluations: list[Evaluation]
    comparison: Comparison
    failures: list[tuple[str, str]]
    """Each pair that could not be read, as dataset/name, and the cause."""


@dataclass(frozen=True)
class _Planned:
    method: str
    dataset: str
    folder: str
    model: str
    evaluating: Evaluating


@flow
def test(
    datasets: Locations,
    out: Location,
    *,
    models: Locations = ("default",),
    metrics: Sequence[str] = USUAL_FIGURES,
    mask_suffix: str = "",
    foreground: MaskValues = None,
    ignore: MaskValues = None,
    by: str | None = None,
    metadata: Location | None = None,
    image_column: str | None = None,
    cluster: Compute = HERE,
) -> ModelsSummary:
    """Score each model on each dataset, but for the pairs that an earlier run has scored.

    Args:
        datasets: Folders of photos and masks, tars, Parquet files or COCO JSON.
        out: Where to write the comparison, and an evaluation for each model and dataset.
        models: Shipped models by name, or trained ones by path. The first is the baseline.
        metrics: The columns of the table.
        mask_suffix: What masks add to a name, such as _gt.
        foreground: The values that mark the object in a mask.
        ignore: The values of pixels that count neither way.
        by: A field of the samples or a column of the metadata, to give figures for each value.
        metadata: A CSV, JSON Lines or Parquet table with a row for each photo.
        image_column: The column of photos in Parquet files, such as data.image.
    """
    check_figures(metrics)
    reading = Sources(
        masks="",
        mask_suffix=mask_suffix,
        labels=Labels.parse(foreground, ignore),
        image_column=image_column,
    )
    plan = pair_up(_listed(datasets), _listed(models), out, reading, by, metadata, cluster)
    summaries = [score(each, each.method, each.dataset, cluster) for each in plan]
    return compare(plan, summaries, metrics, out, cluster)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would run it where it is imported


@task("pair")
def pair_up(
    datasets: list[urls.Location],
    models: list[urls.Location],
    out: urls.Location,
    reading: Sources,
    by: str | None,
    metadata: urls.Location | None,
    cluster: Cluster,
) -> list[_Planned]:
    if not (datasets and models):
        raise UsageError("Give at least one dataset and one model.")
    Folder(out, "comparison").check(COMPARISON_FILES)
    methods = dict(zip(distinct_names(models, plain=True), map(resolve_model, models), strict=True))
    for model in methods.values():
        load_model(model, "cpu").check()
    plan = []
    for dataset, location in zip(distinct_names(datasets), datasets, strict=True):
        matching = None
        for method, model in methods.items():
            sources = reading.model_copy(update={"masks": urls.absolute(location), "model": model})
            matching = matching or sources.match(None if metadata else by, cluster.spread)
            names = (re.sub(r"^\.|[^\w.+-]", "_", name) for name in (method, dataset))
            folder = urls.join(urls.absolute(out), "evaluations", *names)
            evaluating = Evaluating(sources, matching, folder, True, by, metadata)
            plan.append(_Planned(method, dataset, folder, model, evaluating))
    return plan


@task("test {method} on {dataset}")
def score(planned: _Planned, method: str, dataset: str, cluster: Cluster) -> EvaluateSummary:
    say(f"{method} on {dataset}:")
    return planned.evaluating.score(cluster).report(method, dataset, cluster)


@task("compare")
def compare(
    plan: list[_Planned],
    summaries: list[EvaluateSummary],
    metrics: Sequence[str],
    out: urls.Location,
    cluster: Cluster,
) -> ModelsSummary:
    evaluations = [each.evaluation for each in summaries]
    table = Comparison(evaluations, metrics)
    folders = {(x.method, x.dataset): y.folder for x, y in zip(evaluations, plan, strict=True)}
    write_with_figures(table, folders, out, cluster, {each.model for each in plan})
    written = Folder(out, "comparison")
    below = [each.folder.removeprefix(f"{written.url}/") for each in plan]
    write_document(urls.join(written.state, TESTED), folders=below)
    failures = {
        f"{each.evaluation.dataset}/{name}": cause
        for each in summaries
        for name, cause in each.failures
    }
    return ModelsSummary(evaluations, table, list(failures.items()))


def _listed(given: urls.Location | Sequence[urls.Location]) -> list[urls.Location]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)
