"""Extract on the cluster, fit a model centrally, and score it on the photos that were held out."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, NamedTuple

from saliency_core.errors import UsageError
from saliency_core.feature_store.catalogue import FeatureStore
from saliency_core.feature_store.size import checkpoint_bytes
from saliency_core.features.device import resolve_device, torch_device
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_checks import check_masks
from saliency_core.io import urls
from saliency_core.metrics.evidence import Evidence, interval_of
from saliency_core.metrics.totals import Totals
from saliency_core.models.harf import Harf
from saliency_core.models.loading import load_model, resolve_model
from saliency_core.models.selection import first_names
from saliency_core.models.storage import check_destination, save_model
from saliency_core.recipes.recipe import Recipe
from saliency_core.reports.training_page import write_page
from saliency_core.training.checkpoint import Checkpoint
from saliency_core.training.destination import check_writable
from saliency_core.training.fitting import Fitted, OnProgress, cross_fit, fit
from saliency_core.training.memory import release_freed_memory
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, MaskValues, in_form
from saliency_flows.progress import progress
from saliency_flows.steps import seen_photos
from saliency_flows.steps.fingerprints import fingerprint
from saliency_flows.steps.held_out import predict_held_out, read_pair
from saliency_flows.steps.scoring import model_totals
from saliency_flows.steps.training_recipe import as_saved, recipe_for, starting_model
from saliency_flows.steps.training_set import Dataset, TrainingSet, pairs_of, provenance
from saliency_flows.steps.training_summary import SHOWN, Rival, TrainSummary, findings
from saliency_flows.steps.unfinished import unfinished_folder

_FEW_PHOTOS = 6
"""So few are scored without any worker."""
_SHOWN_PHOTOS = 8
"""Of a validation set, so many are predicted again for the page."""
_FEWEST_UNSEEN = 4


class Plan(NamedTuple):
    chosen: TrainingSet
    recipe: Recipe
    start: Harf | None


class Contender(NamedTuple):
    """The model to compare with, and its scores if there is a validation set."""

    name: str
    model: Harf
    totals: Totals | None


@flow
def train(
    dataset: Annotated[Dataset, in_form(str | list[str])],
    out: Location,
    *,
    from_model: Location | None = None,
    recipe: Annotated[Recipe | urls.Location, in_form(str)] = "default",
    store: Location | None = None,
    validation: Annotated[Dataset, in_form(str | list[str])] | None = None,
    compare: bool = False,
    foreground: MaskValues = None,
    ignore: MaskValues = None,
    unusual_masks: bool = False,
    image_column: str | None = None,
    cluster: Compute = HERE,
) -> TrainSummary:
    """Train a model on photos with masks, or adapt one to them.

    Args:
        dataset: One dataset or several: a folder with images/ and masks/, tars, Parquet or COCO.
        out: The folder or URL for the model.
        from_model: Adapt this model, such as default, and do not start from nothing.
        recipe: How to train: a built-in recipe's name, or a TOML file.
        store: Keep features here, to use them again.
        validation: Validate on this dataset, not on a share of the other.
        compare: Score the starting model, or else the shipped one, on the validation photos too.
        foreground: The values that mark the object in a mask.
        ignore: The values of pixels that count neither way.
        unusual_masks: Train on masks that look swapped, full or inverted.
        image_column: The column of photos in Parquet files, such as data.image.
    """
    if store is None and cluster.address:
        raise UsageError("With --cluster, give a --store that the workers can reach.")
    labels = Labels.parse(foreground, ignore)
    plan = choose_pairs(
        dataset, validation, out, from_model, recipe, labels, unusual_masks, image_column
    )
    with unfinished_folder(out) as unfinished:
        features = extract_features(plan, store, unfinished, cluster)
        # Now, while the workers are up, and before saving may replace the starting model.
        rival = score_rival(from_model or "default", plan, cluster) if compare else None
        fitted = fit_model(plan, features, unfinished, cluster)
        return validate(save(fitted, out), fitted, plan, rival, cluster)


@task("choose pairs")
def choose_pairs(
    dataset: Dataset,
    validation: Dataset | None,
    out: urls.Location,
    from_model: urls.Location | None,
    recipe: Recipe | urls.Location,
    labels: Labels,
    unusual_masks: bool,
    image_column: str | None,
) -> Plan:
    """Refuse what is wrong before any work."""
    start = None if from_model is None else starting_model(from_model)
    recipe = recipe_for(recipe, start)
    check_destination(out)
    check_writable(out)
    pairs = pairs_of(dataset, labels, image_column)
    given = None if validation is None else pairs_of(validation, labels, image_column)
    if not unusual_masks:
        for doubt in check_masks(pairs) + check_masks(given or []):
            say(doubt)
    chosen = TrainingSet.choose(pairs, given, recipe, may_cross_validate=True)
    return Plan(chosen, as_saved(recipe), start)


@task("extract")
def extract_features(
    plan: Plan, store: urls.Location | None, unfinished: str, cluster: Cluster
) -> FeatureStore:
    store = urls.join(unfinished, "store") if store is None else store
    checkpoint = checkpoint_bytes(plan.recipe, sum(map(len, plan.chosen.roles.values())))
    extracted = plan.chosen.extract(store, plan.recipe, cluster, [(unfinished, checkpoint)])
    say(extracted.describe())
    return extracted.features


@task("fit")
def fit_model(plan: Plan, features: FeatureStore, unfinished: str, cluster: Cluster) -> Fitted:
    chosen, recipe, start = plan
    cluster.close()  # The workers' memory is needed here now.
    samples = {role: chosen.samples(role, features) for role in list(chosen.roles)}
    training, held_out = samples["training"], samples.get("validation", [])
    views = [(view.stored_as, view.view, view.digest) for view in (*training, *held_out)]
    inputs = fingerprint(recipe.identity(), start and start.id, views)
    checkpoint = Checkpoint.open(urls.join(unfinished, "checkpoint"), inputs)
    say(f"Training on {_device(cluster)}, in this process.")
    if checkpoint.is_begun:
        say("Going on from the checkpoint of an earlier run.")
    trained_on = provenance(chosen) | seen_photos.record(chosen.roles["training"], start)
    with step_bars() as on_progress:
        common = trained_on, torch_device(_device(cluster)), on_progress, checkpoint
        if start:
            from saliency_core.training.adapting import adapt  # it imports PyTorch

            pairs, unseen = chosen.by_stored_name(), _to_hold_out(plan)
            fitted = adapt(
                start, recipe, training, held_out, unseen, lambda x: read_pair(pairs[x]), *common
            )
        elif chosen.is_cross_validated:
            fitted = cross_fit(recipe, training, *common)
        else:
            fitted = Fitted(fit(recipe, training, held_out, *common))
    release_freed_memory()
    return fitted


@task("score rival")
def score_rival(model: urls.Location, plan: Plan, cluster: Cluster) -> Contender:
    """Photos that are cross-validated are scored later, beside the new model's."""
    loaded, totals = plan.start or load_model(model, "cpu"), None
    if not plan.chosen.is_cross_validated:
        totals = model_totals(model, plan.chosen.roles["validation"], cluster=cluster)
    assert isinstance(loaded, Harf)
    return Contender(urls.display(resolve_model(model)), loaded, totals)


@task("save")
def save(fitted: Fitted, out: urls.Location) -> str:
    save_model(fitted.model, out)
    return urls.absolute(out)


@task("validate")
def validate(
    folder: str, fitted: Fitted, plan: Plan, rival: Contender | None, cluster: Cluster
) -> TrainSummary:
    """Score the model on photos that it did not see, and show some of them in a page."""
    chosen, device, old = plan.chosen, _device(cluster), rival and rival.model
    if chosen.is_cross_validated:
        pairs = [pair for pair in chosen.roles["training"] if pair.name in fitted.without]
        held = predict_held_out(pairs, fitted, old, device)
        totals, theirs = held.totals(), rival and held.old_totals()
    else:
        pairs = chosen.roles["validation"]
        with _beside_the_fit(cluster, len(pairs)):
            totals, theirs = model_totals(folder, pairs, cluster=cluster), rival and rival.totals
        shown = first_names((pair.name for pair in pairs), _SHOWN_PHOTOS)
        held = predict_held_out([x for x in pairs if x.name in shown], fitted, old, device)
    summary = TrainSummary(
        fitted.model.id,
        urls.display(folder),
        len(chosen.roles["training"]),
        pairs,
        totals.figures(),
        Rival(rival.name, theirs.figures(), Evidence.of(totals, theirs))
        if rival and theirs
        else None,
        chosen.failures,
        {key: interval_of(totals, key) for key in SHOWN},
        held.rows if chosen.is_cross_validated else [],
        findings(fitted.model, held, chosen.is_cross_validated),
    )
    write_page(folder, summary.heading(), summary.table(), summary.sentences(), held.examples)
    return summary


def _to_hold_out(plan: Plan) -> list[str]:
    """The training photos that can judge an adapted model: those new to the starting one."""
    assert plan.start
    pairs = plan.chosen.roles["training"]
    if len(unseen := seen_photos.unseen_by(plan.start, pairs)) < _FEWEST_UNSEEN:
        unseen = pairs
        if plan.chosen.is_cross_validated:
            say("The starting model was trained on these photos, so the figures will be too high.")
    return [pair.name for pair in unseen]


def _device(cluster: Cluster) -> str:
    """A driver needs no GPU of its own to use a cluster's."""
    return resolve_device("cpu" if cluster.device == "cpu" else "auto")


@contextmanager
def _beside_the_fit(cluster: Cluster, photos: int) -> Iterator[None]:
    """This process is now as large as a worker, so it starts only one unless told otherwise."""
    if cluster.address or cluster.workers or photos <= _FEW_PHOTOS:
        yield
        return
    cluster.workers = 1
    try:
        yield
    finally:
        cluster.workers = None


@contextmanager
def step_bars() -> Iterator[OnProgress]:
    """One progress bar for each step of fitting, in turn."""
    lock, bars = threading.Lock(), {}
    with ExitStack() as stack:

        def show(step: str, share: float) -> None:
            with lock:
                if step not in bars:
                    stack.close()
                    bars[step] = stack.enter_context(progress(step, 100, "%"))
                bars[step](int(100 * share))

        yield show
