"""A whole experiment: train, promote, test, predict and report, each only where needed."""

from dataclasses import dataclass, field
from typing import Annotated

from saliency_core.io import files, urls
from saliency_core.io.lease import Lease
from saliency_core.ledger.planning import OnModelChange
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import Folder
from saliency_core.reports.growth import Growth, PathSet, growth_of, paths_in
from saliency_core.reports.history import History
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, in_form
from saliency_flows.predict import PredictSummary, predict
from saliency_flows.steps.done import DoneSteps
from saliency_flows.steps.experiment_settings import Experiment, OptionChanges, load_experiment
from saliency_flows.steps.history_rows import history_rows
from saliency_flows.steps.promotion import CURRENT
from saliency_flows.steps.retraining import Training, retrain
from saliency_flows.steps.testing import REPORT, Tested, score_test_sets
from saliency_flows.tally import Tally

_STATE = ".saliency-experiment"


@dataclass
class ExperimentSummary:
    model_id: str = ""
    """The model that was trained or tested."""
    evaluations: list[Evaluation] = field(default_factory=list)
    prediction: PredictSummary | None = None
    notes: list[str] = field(default_factory=list)
    """What was left out of training, and whether the model became current."""
    report: str | None = None
    failures: list[tuple[str, str]] = field(default_factory=list)
    """Names and causes, of some or all of the `failed` inputs."""
    failed: int = 0
    fault: str = ""
    """Why the run counts as a failure, if it does."""

    def outcome(self) -> list[str]:
        """The sentences of the run's state."""
        predicted = self.prediction
        others = self.failed - (predicted.failed if predicted else 0)
        return [
            *self.notes[-1:],
            *(predicted.describe().splitlines() if predicted else []),
            *([f"Pairs that failed in training or testing: {others:,}."] if others else []),
        ]


@flow
def experiment(
    file: Annotated[urls.Location | Experiment, in_form(str)],
    *,
    model: Location | None = None,
    recipe: Location | None = None,
    options: OptionChanges = None,
    on_model_change: OnModelChange = "refuse",
    cluster: Compute = HERE,
) -> ExperimentSummary:
    """Run the experiment that a TOML file describes.

    Args:
        file: The experiment's file.
        model: For this run, test and predict with this model, and train none.
        recipe: For this run, train with this recipe.
        options: For this run, these take the place of the same options in [predict].
        on_model_change: For [predict], where the file does not say and no model is trained.
    """
    plan = read(file, model, recipe, options)
    with Lease(urls.join(plan.out, _STATE)) as lease:
        done, number = DoneSteps(lease), History(plan.out).next_run
        training = retrain(plan, done, cluster) if plan.train else None
        tested = score_test_sets(plan, training, done, cluster) if plan.tests else []
        predicted = growth = None
        if plan.predict:
            earlier = list_earlier_photos(plan)
            predicted, growth = predict_corpus(plan, training, earlier, on_model_change, cluster)
        return report(plan, number, training, tested, predicted, growth)


@task("read")
def read(
    file: urls.Location | Experiment,
    model: urls.Location | None,
    recipe: urls.Location | None,
    options: OptionChanges,
) -> Experiment:
    """Find every input, and refuse a folder in which another's file would be replaced."""
    plan = file if isinstance(file, Experiment) else load_experiment(file, model, recipe, options)
    if _has_own_report(plan):
        Folder(plan.out, "experiment").check([REPORT])
    History(plan.out)
    return plan


@task("list earlier photos")
def list_earlier_photos(plan: Experiment) -> PathSet:
    return paths_in(plan.out)


@task("predict: {plan.corpus_name}")
def predict_corpus(
    plan: Experiment,
    training: Training | None,
    earlier: PathSet,
    on_model_change: OnModelChange,
    cluster: Cluster,
) -> tuple[PredictSummary, Growth]:
    wanted = plan.predict
    assert wanted
    summary = predict(
        wanted.images,
        plan.out,
        cluster=cluster,
        model=urls.join(plan.out, "models", CURRENT) if training else plan.model,
        options=wanted.options,
        on_model_change=wanted.on_model_change or ("keep" if plan.train_set else on_model_change),
        prune=wanted.prune,
        replace=wanted.replace,
        corrections=wanted.corrections,
        root=wanted.root,
        image_column=wanted.image_column,
        report=_predictions_report(plan),
    )
    say(summary.describe())
    return summary, growth_of(plan.out, earlier)


@task("report")
def report(
    plan: Experiment,
    number: int,
    training: Training | None,
    tested: list[Tested],
    predicted: PredictSummary | None,
    growth: Growth | None,
) -> ExperimentSummary:
    """Judge the run, add it to the history, and show that in the reports."""
    summary = _summed_up(plan, training, tested, predicted)
    history = History(plan.out)
    history.put(number, history_rows(plan, training, tested, predicted, growth, summary.fault))
    pages = [REPORT] if _has_own_report(plan) else []
    if pages and not files.exists(urls.join(plan.out, REPORT)):
        Folder(plan.out, "experiment").write({REPORT: history.blank_page()})
    if predicted:
        pages.append(_predictions_report(plan))
    for page in pages:
        history.show_in(urls.join(plan.out, page))
    summary.report = urls.join(plan.out, pages[0])
    return summary


def _summed_up(
    plan: Experiment,
    training: Training | None,
    tested: list[Tested],
    predicted: PredictSummary | None,
) -> ExperimentSummary:
    summary = ExperimentSummary(evaluations=[x.evaluation for x in tested], prediction=predicted)

    def count(step: str, failures: list[tuple[str, str]], failed: int, tally: Tally | None) -> None:
        summary.failures += [(f"{step}: {name}", cause) for name, cause in failures]
        summary.failed += failed
        # Each step is judged alone, so that a large one cannot hide the failure of a small one.
        if not summary.fault and tally and (fault := tally.fault(plan.max_failed_share)):
            summary.fault = f"{step}: {fault}"

    def count_photos(step: str, run: PredictSummary) -> None:
        count(step, run.failures, run.failed, run.tally)

    if training:
        summary.model_id = training.model
        summary.notes = [note for note in (training.leaks, training.verdict) if note]
        count("train", training.failures, len(training.failures), training.tally)
    for each in tested:
        summary.model_id = each.evaluation.method
        count_photos(each.name, each.predicted)
        count(each.name, each.unscored, len(each.unscored), each.scoring)
    if predicted:
        count_photos("predict", predicted)
    return summary


def _has_own_report(plan: Experiment) -> bool:
    return bool(plan.tests) or not plan.predict


def _predictions_report(plan: Experiment) -> str:
    return "predictions.html" if plan.train_set or plan.tests else REPORT
