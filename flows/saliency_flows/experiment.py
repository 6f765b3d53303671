"""A whole experiment: train, promote, test, report and predict, each only where needed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import locate_dataset
from saliency_core.io import files, urls
from saliency_core.io.documents import read_document, write_document
from saliency_core.io.lease import Lease
from saliency_core.models.loading import load_model
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import METRICS, Folder, read_evaluation
from saliency_core.reports.evaluation_report import evaluation_report
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.evaluate import evaluate
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, in_form
from saliency_flows.predict import PredictSummary, predict
from saliency_flows.steps.experiment_settings import Experiment, load_experiment
from saliency_flows.steps.fingerprints import as_listed, fingerprint
from saliency_flows.steps.promotion import CURRENT
from saliency_flows.steps.retraining import retrain

_REPORT = "report.html"
_STATE = ".saliency-experiment"
_NAMED = 3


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

    def fail(self, where: str, failures: list[tuple[str, str]], count: int = 0) -> None:
        self.failures += [(f"{where}: {name}", cause) for name, cause in failures]
        self.failed += count or len(failures)


@flow
def experiment(
    file: Annotated[urls.Location | Experiment, in_form(str)],
    *,
    on_model_change: str = "refuse",
    cluster: Compute = HERE,
) -> ExperimentSummary:
    """Run the experiment that a TOML file describes."""
    plan = file if isinstance(file, Experiment) else load_experiment(file)
    run = _Run(plan, cluster)
    if not (plan.train or plan.tests):
        run.predict(on_model_change)
        return run.summary
    if plan.tests:
        Folder(plan.out, "experiment").check([_REPORT])
    with Lease(urls.join(plan.out, _STATE)):
        if plan.train:
            run.train()
        if plan.tests:
            run.test()
        if plan.predict:
            run.predict("keep" if plan.train else on_model_change)
    return run.summary


class _Run:
    def __init__(self, plan: Experiment, cluster: Cluster) -> None:
        self.plan, self.cluster = plan, cluster
        self.summary = ExperimentSummary()

    def step(self, name: str, stage: Callable[[], Any]) -> Any:
        return task(name)(stage)()

    def train(self) -> None:
        for pairing in filter(None, (self.plan.train, self.plan.validation)):
            _name_some("Photos without a mask, left out", pairing.without_mask)
        state = self._url(_STATE, "training.json")
        training = self.step("train", lambda: retrain(self.plan, state, self.cluster))
        self.summary.model_id = training.model
        self.summary.notes = [note for note in (training.leaks, training.verdict) if note]
        self.summary.fail("train", training.failures)

    def test(self) -> None:
        summary, tests = self.summary, self.plan.tests
        model = self.plan.model or self._url("models", summary.model_id)
        summary.model_id, summary.report = load_model(model, "cpu").id, self._url(_REPORT)
        state = self._url(_STATE, "tests.json")
        listed = [[name, as_listed(each.pairs), each.without_image] for name, each in tests.items()]
        inputs = fingerprint(summary.model_id, summary.notes, listed)
        if read_document(state) == {"inputs": inputs} and self._recall():
            say("Nothing has changed since the last test.")
            return
        if not self.plan.train:  # else they were checked before training
            self.plan.check_masks()
        files.remove(state)
        failed_before = summary.failed
        summary.evaluations = [self._test_on(name, model) for name in tests]
        page = evaluation_report(summary.evaluations, notes=summary.notes)
        Folder(self.plan.out, "experiment").write({_REPORT: page.encode(errors="replace")})
        if summary.failed == failed_before:  # else they are tried again next time
            write_document(state, inputs=inputs)

    def predict(self, on_model_change: str) -> None:
        wanted = self.plan.predict
        assert wanted
        report = "predictions.html" if self.plan.train or self.plan.tests else _REPORT
        done = self.summary.prediction = self.step(
            "predict",
            lambda: predict(
                wanted.images,
                self.plan.out,
                cluster=self.cluster,
                model=self.plan.model or self._url("models", CURRENT),
                options=wanted.options,
                on_model_change=wanted.on_model_change or on_model_change,
                prune=wanted.prune,
                replace=wanted.replace,
                report=report,
            ),
        )
        say(done.describe())
        self.summary.report = self.summary.report or self._url(report)
        self.summary.fail("predict", done.failures, done.failed)

    def _recall(self) -> bool:
        """Read the last test's figures back, if they and their report are still there."""
        try:
            found = [read_evaluation(self._url("test", name)) for name in self.plan.tests]
        except UsageError:
            return False
        self.summary.evaluations = found
        return files.exists(self._url(_REPORT))

    def _test_on(self, name: str, model: str) -> Evaluation:
        pairing, given = self.plan.tests[name], self.plan.test_sets[name]
        images, masks = (
            locate_dataset(given.dataset) if given.dataset else (given.images, given.masks)
        )
        assert masks
        _name_some(f"Masks of {name} without a photo, left out", pairing.without_image)
        folder = self._url("test", name)
        maps = urls.join(folder, "predictions")
        predicted = self.step(
            f"predict {name}",
            lambda: predict(
                [pair.image for pair in pairing.pairs],
                maps,
                cluster=self.cluster,
                model=model,
                on_model_change="redo",
                prune=True,
                replace=True,
            ),
        )
        self.summary.fail(name, predicted.failures, predicted.failed)
        scored = self.step(
            f"evaluate {name}",
            lambda: evaluate(
                maps,
                masks,
                folder,
                cluster=self.cluster,
                method=self.summary.model_id,
                dataset=name,
                images=images,
                mask_suffix=given.mask_suffix,
                foreground=given.foreground,
                ignore=given.ignore,
                allow_missing=bool(predicted.failed or pairing.without_image),
            ),
        )
        self.summary.fail(name, scored.failures)
        if self.plan.train:  # test/ is rewritten for the next model
            figures = files.read_bytes(urls.join(folder, METRICS))
            files.write_bytes(urls.join(model, "test", name, METRICS), figures)
        return scored.evaluation

    def _url(self, *names: str) -> str:
        return urls.join(self.plan.out, *names)


def _name_some(what: str, names: list[str]) -> None:
    if names:
        shown = ", ".join(names[:_NAMED]) + (", …" if names[_NAMED:] else "")
        say(f"{what}: {len(names):,} ({shown}).")
