"""The training half of an experiment: a new model only when its inputs have changed."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import Pair
from saliency_core.io import files, urls
from saliency_core.io.documents import read_document
from saliency_core.metrics.evidence import FEWEST_PHOTOS
from saliency_core.models.loading import load_model
from saliency_core.models.selection import MOST_CROSS_VALIDATED, validation_names
from saliency_core.models.storage import read_model, save_model
from saliency_core.reports.training_page import PAGE
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import name_some, say
from saliency_flows.orchestration import task
from saliency_flows.steps.done import DoneSteps
from saliency_flows.steps.experiment_settings import Experiment
from saliency_flows.steps.fingerprints import as_listed, as_read, fingerprint
from saliency_flows.steps.leakage import find_leaks
from saliency_flows.steps.promotion import CURRENT, VALIDATION, keep_cross_validation, promote
from saliency_flows.tally import Tally

if TYPE_CHECKING:
    from saliency_flows.train import TrainSummary

_MOST_HELD_OUT = 1 / 3


@dataclass(frozen=True)
class Split:
    """The pairs to train on and to validate on. Neither holds a test photo."""

    training: list[Pair]
    validation: list[Pair]
    """Empty where the training pairs are so few that they are cross-validated."""
    content: str
    """A fingerprint of the recipe, and of the files of both."""
    is_trained: bool
    """Whether the last model was made from just these."""


@dataclass(frozen=True)
class Training:
    """The newest model, and what came of it."""

    model: str
    failures: list[tuple[str, str]]
    tally: Tally | None = None
    """Only if this run trained it."""
    leaks: str = ""
    verdict: str = ""
    validation: dict | None = None
    """What `validation.json` holds."""
    is_current: bool = False


def retrain(plan: Experiment, done: DoneSteps, cluster: Cluster) -> Training:
    """Bring `models/` up to date."""
    split = check_for_leaks(plan, done, cluster)
    if split is None or split.is_trained:
        last = done.result("train")
        say(f"Nothing has changed since {last['model']} was trained.")
        training = Training(last["model"], [(name, why) for name, why in last["failures"]])
    else:
        from saliency_flows.train import train  # it imports PyTorch

        summary = train(
            split.training,
            _models(plan, ".incoming"),  # the id is known only afterwards
            from_model=plan.start and plan.start[0],
            recipe=plan.recipe,
            store=urls.join(plan.out, "store"),
            validation=split.validation or None,
            cluster=cluster,
            unusual_masks=True,  # the plan has checked them, each by its own setting
        )
        for finding in summary.findings:
            say(finding)
        training = keep_model(summary, split.content, plan, done)
    return promote_model(training, split, plan, done, cluster)


@task("check for leaks")
def check_for_leaks(plan: Experiment, done: DoneSteps, cluster: Cluster) -> Split | None:
    """None, with no file read, if the listings show that nothing is left to do."""
    assert plan.train
    assert plan.recipe
    for pairing in filter(None, (plan.train, plan.validation)):
        name_some("Photos without a mask, left out", pairing.without_mask)
    last, recipe = done.result("train"), plan.recipe.identity()
    if plan.start:
        recipe |= {"from": plan.start[1]}
    is_there = bool(last) and _is_whole(_models(plan, last["model"]))
    if not files.exists(_models(plan, CURRENT)):
        done.begin("promote")
    sets = [plan.train, plan.validation, *plan.tests.values()]
    listed = fingerprint(recipe, [each and as_listed(each.pairs) for each in sets])
    # A file that could not be opened may open now, and its listing would not show that.
    is_settled = is_there and done.has("promote", last["model"]) and not last["failures"]
    if is_settled and done.has("leaks", listed):
        return None

    plan.check_masks()
    pairs, validation, note = plan.train.pairs, plan.validation.pairs if plan.validation else [], ""
    if plan.tests:
        tests = {name: pairing.pairs for name, pairing in plan.tests.items()}
        found = find_leaks(pairs + validation, tests, cluster=cluster)
        say(note := found.describe())
        kept = set(found.kept)
        pairs, validation = ([x for x in each if x in kept] for each in (pairs, validation))
    share = plan.recipe.training.validation_share
    everything = pairs
    if not plan.validation:
        pairs, validation = _hold_out(everything, share)
    if not pairs or not validation:
        raise UsageError(f"No photos are left to {'validate' if pairs else 'train'} on.")
    data = len(pairs), as_read(pairs + validation, cluster)
    content = fingerprint(recipe, *data)
    earlier = fingerprint(plan.earlier_recipe.identity(), *data) if plan.earlier_recipe else content
    # Only now, so that how many more are held out never has a model trained again.
    while not plan.validation and len(validation) < FEWEST_PHOTOS and share < _MOST_HELD_OUT:
        pairs, validation = _hold_out(everything, share := min(share + 0.01, _MOST_HELD_OUT))
    if not plan.validation and len(everything) <= MOST_CROSS_VALIDATED:
        pairs, validation = everything, []
    is_trained = is_there and (done.has("train", content) or done.has("train", earlier))
    if not is_trained:
        done.begin("promote")
        files.remove(_models(plan, ".incoming", "model.json"))  # a checkpoint there stays
    done.finish("leaks", listed, note=note)
    return Split(pairs, validation, content, is_trained)


@task("keep model: {summary.model_id}")
def keep_model(
    summary: "TrainSummary", content: str, plan: Experiment, done: DoneSteps
) -> Training:
    folder, incoming = _models(plan, summary.model_id), _models(plan, ".incoming")
    if not _is_whole(folder):
        files.remove(urls.join(folder, "model.json"))
        save_model(read_model(incoming, "cpu"), folder)
    if files.exists(page := urls.join(incoming, PAGE)):  # a retried task has moved it already
        files.write_bytes(urls.join(folder, PAGE), files.read_bytes(page))
    keep_cross_validation(folder, summary.cross_validation)
    files.remove_tree(incoming)
    before = {name for name, _ in done.result("train").get("failures", [])}
    known = sum(name in before for name, _ in summary.failures)
    names = [pair.name for pair in summary.validation]
    done.finish(
        "train", content, model=summary.model_id, validated_on=names, failures=summary.failures
    )
    used = summary.photos + (0 if summary.cross_validation else len(names))
    tally = Tally(used, 0, len(summary.failures) - known, known)
    return Training(summary.model_id, summary.failures, tally)


@task("promote: {training.model}")
def promote_model(
    training: Training, split: Split | None, plan: Experiment, done: DoneSteps, cluster: Cluster
) -> Training:
    model = training.model
    if split and not done.has("promote", model):
        names = set(done.result("train")["validated_on"])
        validation = [pair for pair in split.validation or split.training if pair.name in names]
        say(verdict := promote(_models(plan), model, validation, cluster=cluster))
        done.finish("promote", model, note=verdict)
    return replace(
        training,
        leaks=done.result("leaks")["note"],
        verdict=done.result("promote")["note"],
        validation=read_document(_models(plan, model, VALIDATION)),
        is_current=(read_document(_models(plan, CURRENT)) or {}).get("model") == model,
    )


def _hold_out(pairs: list[Pair], share: float) -> tuple[list[Pair], list[Pair]]:
    held = validation_names((pair.name for pair in pairs), share)
    return [x for x in pairs if x.name not in held], [x for x in pairs if x.name in held]


def _models(plan: Experiment, *names: str) -> str:
    return urls.join(plan.out, "models", *names)


def _is_whole(folder: str) -> bool:
    read_document(urls.join(folder, "model.json"))  # a newer format is refused, not replaced
    try:
        load_model(folder, "cpu")
    except UsageError:
        return False
    return True
