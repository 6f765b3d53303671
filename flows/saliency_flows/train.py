"""Extract on the cluster, fit a model centrally, and score it on the photos that were held out."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from saliency_core.errors import UsageError
from saliency_core.feature_store.catalogue import FeatureStore
from saliency_core.features.device import resolve_device, torch_device
from saliency_core.features.weights import pinned
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_checks import check_masks
from saliency_core.inputs.pairs import Pair
from saliency_core.io import urls
from saliency_core.models.harf import Harf
from saliency_core.models.storage import check_destination, save_model
from saliency_core.recipes.recipe import Recipe, load_recipe
from saliency_core.training.destination import check_writable
from saliency_core.training.fitting import OnProgress, fit
from saliency_core.training.memory import release_freed_memory
from saliency_flows.cluster.children import scratch_folder
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, MaskValues, in_form
from saliency_flows.progress import progress
from saliency_flows.steps.scoring import score_model
from saliency_flows.steps.training_set import Dataset, TrainingSet, pairs_of

_SHOWN = ("max_f", "mae", "s_measure", "iou")


@dataclass
class TrainSummary:
    model_id: str
    photos: int
    validation: list[Pair]
    metrics: dict[str, float]
    """The new model's figures on `validation`."""
    shipped_metrics: dict[str, float] | None
    """The figures of `default` on the same photos, if they were asked for."""
    failures: list[tuple[str, str]]

    def describe(self) -> str:
        lines = [
            f"Trained {self.model_id} on {self.photos:,} photos. "
            f"On {len(self.validation):,} held out:",
            f"{'':<14}" + "".join(f"{key:>11}" for key in _SHOWN),
        ]
        for name, figures in (
            ("this model", self.metrics),
            ("shipped model", self.shipped_metrics),
        ):
            if figures:
                lines.append(f"{name:<14}" + "".join(f"{figures[key]:>11.4f}" for key in _SHOWN))
        return "\n".join(lines)


@flow
def train(
    dataset: Annotated[Dataset, in_form(str)],
    out: Location,
    *,
    recipe: Annotated[Recipe | urls.Location, in_form(str)] = "default",
    store: Location | None = None,
    validation: Annotated[Dataset, in_form(str)] | None = None,
    compare: bool = False,
    foreground: MaskValues = None,
    ignore: MaskValues = None,
    unusual_masks: bool = False,
    cluster: Compute = HERE,
) -> TrainSummary:
    """Train a model on photos with masks.

    Args:
        dataset: A folder with images/ and masks/.
        out: The folder or URL for the model.
        recipe: How to train: a built-in recipe's name, or a TOML file.
        store: Keep features here, to use them again.
        validation: Validate on this dataset, not on a share of the other.
        compare: Score the shipped model on the validation photos too.
        foreground: The values that mark the object in a mask.
        ignore: The values of pixels that count neither way.
        unusual_masks: Train on masks that look swapped, full or inverted.
    """
    if store is None and cluster.address:
        raise UsageError("With --cluster, give a --store that the workers can reach.")
    labels = Labels.parse(foreground, ignore)
    chosen, recipe = choose_pairs(dataset, validation, out, recipe, labels, unusual_masks)
    with ExitStack() as scratch:
        store = scratch.enter_context(scratch_folder()) if store is None else store
        features = extract_features(chosen, store, recipe, cluster)
        model = fit_model(chosen, features, recipe, cluster, on_read=scratch.close)
    saved = save(model, out)
    return validate(saved, model.id, chosen, compare, cluster)


@task("choose pairs")
def choose_pairs(
    dataset: Dataset,
    validation: Dataset | None,
    out: urls.Location,
    recipe: Recipe | urls.Location,
    labels: Labels,
    unusual_masks: bool,
) -> tuple[TrainingSet, Recipe]:
    """Refuse what is wrong before any work. The recipe comes back with its backbone pinned."""
    if not isinstance(recipe, Recipe):
        recipe = load_recipe(recipe)
    check_destination(out)
    check_writable(out)
    pairs = pairs_of(dataset, labels)
    given = None if validation is None else pairs_of(validation, labels)
    if not unusual_masks:
        for doubt in check_masks(pairs) + check_masks(given or []):
            say(doubt)
    chosen = TrainingSet.choose(pairs, given, recipe)
    return chosen, recipe.model_copy(update={"backbone": pinned(recipe.backbone)})


@task("extract")
def extract_features(
    chosen: TrainingSet, store: urls.Location, recipe: Recipe, cluster: Cluster
) -> FeatureStore:
    extracted = chosen.extract(store, recipe, cluster)
    say(extracted.describe())
    return extracted.features


@task("fit")
def fit_model(
    chosen: TrainingSet,
    features: FeatureStore,
    recipe: Recipe,
    cluster: Cluster,
    on_read: Callable[[], None],
) -> Harf:
    """The samples never leave this task, for Prefect would keep them in memory."""
    cluster.close()  # The workers' memory is needed here now.
    training = chosen.samples("training", features)
    held_out = chosen.samples("validation", features)
    on_read()
    # A driver needs no GPU of its own to use a cluster's.
    device = resolve_device("cpu" if cluster.device == "cpu" else "auto")
    say(f"Training on {device}, in this process.")
    with step_bars() as on_progress:
        model = fit(
            recipe, training, held_out, provenance(chosen), torch_device(device), on_progress
        )
    del training, held_out
    release_freed_memory()
    return model


@task("save")
def save(model: Harf, out: urls.Location) -> str:
    save_model(model, out)
    return urls.absolute(out)


@task("validate")
def validate(
    folder: str, model_id: str, chosen: TrainingSet, compare: bool, cluster: Cluster
) -> TrainSummary:
    pairs = chosen.roles["validation"]
    return TrainSummary(
        model_id,
        len(chosen.roles["training"]),
        pairs,
        score_model(folder, pairs, cluster=cluster),
        score_model("default", pairs, cluster=cluster) if compare else None,
        chosen.failures,
    )


def provenance(chosen: TrainingSet) -> dict[str, Any]:
    """What a model was trained on, with no path, which would travel with the model."""
    described: dict[str, Any] = {}
    for role, pairs in chosen.roles.items():
        folder = pairs[0].image.url.removesuffix(pairs[0].image.name)
        names = "\n".join(pair.name for pair in pairs).encode(errors="surrogateescape")
        described[role] = {
            "dataset": urls.basename(urls.display(urls.parent(folder.rstrip("/")))),
            "photos": len(pairs),
            "names_sha256": hashlib.sha256(names).hexdigest(),
        }
    return described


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
