"""The training half of an experiment: a new model only when its inputs have changed."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import Pair
from saliency_core.io import files, urls
from saliency_core.io.documents import read_document, write_document
from saliency_core.models.loading import load_model
from saliency_core.models.selection import validation_names
from saliency_core.models.storage import read_model, save_model
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.steps.experiment_settings import Experiment
from saliency_flows.steps.fingerprints import as_listed, as_read, fingerprint
from saliency_flows.steps.leakage import find_leaks
from saliency_flows.steps.promotion import CURRENT, Verdict, promote


@dataclass
class Training:
    """What the last training was given, and what came of it."""

    model: str = ""
    max_f: float = 0
    validated_on: list[str] = field(default_factory=list)
    listed: str = ""
    """A fingerprint of the listings, test sets included. While it holds, nothing is read."""
    content: str = ""
    """A fingerprint of the recipe and of the files that were trained and validated on."""
    leaks: str = ""
    verdict: str = ""
    failures: list[tuple[str, str]] = field(default_factory=list)


def retrain(plan: Experiment, state: str, cluster: Cluster) -> Training:
    """Bring `models/` up to date. `state` is a file that records each step once it is done."""
    assert plan.recipe
    models, recipe = urls.join(plan.out, "models"), plan.recipe.identity()
    last = Training(**read_document(state) or {})
    if last.model and not _is_whole(urls.join(models, last.model)):
        last = Training()
    if not files.exists(urls.join(models, CURRENT)):
        last.verdict = ""
    sets = [plan.train, plan.validation, *plan.tests.values()]
    listed = fingerprint(recipe, [each and as_listed(each.pairs) for each in sets])
    # A file that could not be opened may open now, and its listing would not show that.
    if listed == last.listed and last.verdict and not last.failures:
        say(f"Nothing has changed since {last.model} was trained.")
        return last

    plan.check_masks()
    pairs, validation, leaks = _without_leaks(plan, cluster)
    content = fingerprint(recipe, len(pairs), as_read(pairs + validation, cluster))
    if content == last.content:
        say(f"Nothing has changed since {last.model} was trained.")
    else:
        last = _train(plan, models, pairs, validation, cluster)
    last.listed, last.content, last.leaks = listed, content, leaks
    write_document(state, **asdict(last))
    if not last.verdict:
        names = set(last.validated_on)
        validation = [pair for pair in validation if pair.name in names]
        verdict = promote(models, last.model, last.max_f, validation, cluster=cluster)
        _record(models, verdict, len(validation))
        last.verdict = verdict.describe()
        say(last.verdict)
        write_document(state, **asdict(last))
    return last


def _without_leaks(plan: Experiment, cluster: Cluster) -> tuple[list[Pair], list[Pair], str]:
    """The pairs to train on and to validate on. Neither may hold a test photo."""
    assert plan.train
    assert plan.recipe
    pairs, validation = plan.train.pairs, plan.validation.pairs if plan.validation else []
    leaks = ""
    if plan.tests:
        tests = {name: pairing.pairs for name, pairing in plan.tests.items()}
        found = find_leaks(pairs + validation, tests, cluster=cluster)
        say(leaks := found.describe())
        kept = set(found.kept)
        pairs, validation = (
            [pair for pair in each if pair in kept] for each in (pairs, validation)
        )
    if not plan.validation:
        share = plan.recipe.training.validation_share
        held_out = validation_names((pair.name for pair in pairs), share)
        validation = [pair for pair in pairs if pair.name in held_out]
        pairs = [pair for pair in pairs if pair.name not in held_out]
    if not pairs or not validation:
        raise UsageError(f"No photos are left to {'validate' if pairs else 'train'} on.")
    return pairs, validation, leaks


def _train(
    plan: Experiment, models: str, pairs: list[Pair], validation: list[Pair], cluster: Cluster
) -> Training:
    from saliency_flows.train import train  # it imports PyTorch

    assert plan.recipe
    incoming = urls.join(models, ".incoming")  # the id is known only afterwards
    files.remove_tree(incoming)
    store = urls.join(plan.out, "store")
    summary = train(
        pairs,
        incoming,
        recipe=plan.recipe,
        store=store,
        validation=validation,
        cluster=cluster,
        unusual_masks=True,  # the plan has checked them, each by its own setting
    )
    folder = urls.join(models, summary.model_id)
    if not _is_whole(folder):
        files.remove(urls.join(folder, "model.json"))
        save_model(read_model(incoming, "cpu"), folder)
    files.remove_tree(incoming)
    return Training(
        summary.model_id,
        summary.metrics["max_f"],
        [pair.name for pair in summary.validation],
        failures=summary.failures,
    )


def _record(models: str, verdict: Verdict, photos: int) -> None:
    write_document(
        urls.join(models, verdict.model, "validation.json"),
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        photos=photos,
        promoted=verdict.promoted,
        **verdict._asdict(),
    )


def _is_whole(folder: str) -> bool:
    read_document(urls.join(folder, "model.json"))  # a newer format is refused, not replaced
    try:
        load_model(folder, "cpu")
    except UsageError:
        return False
    return True
