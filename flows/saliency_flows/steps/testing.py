"""The testing half of an experiment: predict and evaluate each test set, unless that is done."""

from dataclasses import dataclass, field

from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import locate_dataset
from saliency_core.io import files, urls
from saliency_core.models.loading import load_model
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import METRICS, Folder, read_evaluation
from saliency_core.reports.evaluation_report import evaluation_report
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import name_some, say
from saliency_flows.evaluate import evaluate
from saliency_flows.orchestration import task
from saliency_flows.predict import PredictSummary, predict
from saliency_flows.steps.done import DoneSteps
from saliency_flows.steps.experiment_settings import Experiment
from saliency_flows.steps.fingerprints import as_listed, fingerprint
from saliency_flows.steps.retraining import Training
from saliency_flows.tally import Tally

REPORT = "report.html"


@dataclass(frozen=True)
class Tested:
    """A model on one test set."""

    name: str
    evaluation: Evaluation
    predicted: PredictSummary = field(default_factory=PredictSummary)
    unscored: list[tuple[str, str]] = field(default_factory=list)
    """The name of each pair that has a map and no score, and the cause."""
    scoring: Tally | None = None


@dataclass(frozen=True)
class Candidate:
    """The model to test."""

    folder: str
    id: str
    notes: list[str]
    inputs: str
    recalled: list[Tested]
    """The last test's figures, if they still stand."""


def score_test_sets(
    plan: Experiment, training: Training | None, done: DoneSteps, cluster: Cluster
) -> list[Tested]:
    candidate = plan_tests(plan, training, done)
    if candidate.recalled:
        return candidate.recalled
    results = []
    for name in plan.tests:
        predicted = predict_test_set(name, candidate, plan, cluster)
        results.append(evaluate_test_set(name, predicted, candidate.id, plan, done, cluster))
    return report_tests(results, candidate, plan, done)


@task("plan tests")
def plan_tests(plan: Experiment, training: Training | None, done: DoneSteps) -> Candidate:
    folder = urls.join(plan.out, "models", training.model) if training else str(plan.model)
    notes = [note for note in (training.leaks, training.verdict) if note] if training else []
    model_id = load_model(folder, "cpu").id
    listed = [
        [name, as_listed(x.pairs), x.without_image, x.pairs[0].labels.reading]
        for name, x in plan.tests.items()
    ]
    inputs = fingerprint(model_id, notes, listed)
    if done.has("test", inputs) and (recalled := _recall(plan)):
        say("Nothing has changed since the last test.")
        return Candidate(folder, model_id, notes, inputs, recalled)
    if not training:  # else they were checked before it
        plan.check_masks()
    done.begin("test")
    return Candidate(folder, model_id, notes, inputs, [])


@task("predict: {name}")
def predict_test_set(
    name: str, candidate: Candidate, plan: Experiment, cluster: Cluster
) -> PredictSummary:
    pairing = plan.tests[name]
    name_some(f"Masks of {name} without a photo, left out", pairing.without_image)
    return predict(
        [pair.image for pair in pairing.pairs],
        urls.join(plan.out, "test", name, "predictions"),
        cluster=cluster,
        model=candidate.folder,
        on_model_change="redo",
        prune=True,
        replace=True,
    )


@task("evaluate: {name}")
def evaluate_test_set(
    name: str,
    predicted: PredictSummary,
    model_id: str,
    plan: Experiment,
    done: DoneSteps,
    cluster: Cluster,
) -> Tested:
    given, folder = plan.test_sets[name], urls.join(plan.out, "test", name)
    images, masks = locate_dataset(given.dataset) if given.dataset else (given.images, given.masks)
    scored = evaluate(
        urls.join(folder, "predictions"),
        masks,
        folder,
        cluster=cluster,
        method=model_id,
        dataset=name,
        images=images,
        mask_suffix=given.mask_suffix,
        image_column=given.image_column,
        foreground=given.foreground,
        ignore=given.ignore,
        allow_missing=bool(predicted.failed or plan.tests[name].without_image),
    )
    if plan.train:  # test/ is rewritten for the next model
        figures = files.read_bytes(urls.join(folder, METRICS))
        files.write_bytes(urls.join(plan.out, "models", model_id, "test", name, METRICS), figures)
    unscored = [photo for photo, _ in scored.failures]
    known = len(set(unscored) & set(done.result(f"evaluate/{name}").get("unscored", [])))
    done.finish(f"evaluate/{name}", "", unscored=unscored)
    tally = Tally(scored.evaluation.images, 0, len(unscored) - known, known)
    return Tested(name, scored.evaluation, predicted, scored.failures, tally)


@task("report tests")
def report_tests(
    results: list[Tested], candidate: Candidate, plan: Experiment, done: DoneSteps
) -> list[Tested]:
    page = evaluation_report([each.evaluation for each in results], notes=candidate.notes)
    Folder(plan.out, "experiment").write({REPORT: page.encode(errors="replace")})
    if not any(each.predicted.failed or each.unscored for each in results):
        done.finish("test", candidate.inputs)  # else they are tried again next time
    return results


def _recall(plan: Experiment) -> list[Tested]:
    """Nothing, unless all the figures and their report are still there."""
    try:
        found = [Tested(x, read_evaluation(urls.join(plan.out, "test", x))) for x in plan.tests]
    except UsageError:
        return []
    return found if files.exists(urls.join(plan.out, REPORT)) else []
