"""Bring a feature store up to date with a set of photos."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from saliency_core.errors import UsageError
from saliency_core.feature_store.catalogue import FeatureStore, Locations
from saliency_core.inputs.datasets import is_packed, packed_pictures, the_one
from saliency_core.inputs.entries import Entry, with_companion
from saliency_core.inputs.names import split_suffix
from saliency_core.inputs.pairs import locate_dataset, pair_folders
from saliency_core.inputs.samples import Columns
from saliency_core.inputs.sources import list_pictures
from saliency_core.io import urls
from saliency_core.io.lease import Lease
from saliency_core.io.status import planning, reporting
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import Recipe, load_recipe
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, in_form
from saliency_flows.steps.disk_room import Need
from saliency_flows.steps.extracting import StoreUpdate
from saliency_flows.steps.summary import RunSummary
from saliency_flows.tasks.extract import Wanted


@dataclass
class ExtractSummary(RunSummary):
    features: FeatureStore = field(kw_only=True, repr=False)


def dataset_photos(
    dataset: str | None,
    images: str | None,
    masks: str | None,
    mask_suffix: str,
    recipe: Recipe,
    image_column: str | None = None,
) -> tuple[list[Entry], set[str]]:
    """A dataset's photos, with a mask or not yet, and those whose tokens `train` will want."""
    if dataset is not None and images is None and masks is None:
        images, masks = locate_dataset(dataset)
    elif dataset is not None or images is None:
        raise UsageError("Give either a dataset folder or --images.")
    pairs, photos = [], []
    if not is_packed(images):
        pairs = pair_folders(images, masks or images, second_suffix=mask_suffix).pairs
        mask_urls = {pair.mask.url for pair in pairs}
        photos = [entry for entry in list_pictures(images) if entry.url not in mask_urls]
    if not pairs:  # as in `train`, tars, Parquet and COCO count where loose files make no pair
        packed = packed_pictures(dataset or images, ["photo"], Columns(photo=image_column))["photo"]
        photos = [the_one(found).entry for _, found in packed] or photos
    if not photos:
        raise UsageError(f"There are no photos in {urls.display(images)}.")
    by_stem = {pair.name: pair.image.name for pair in pairs} or {
        split_suffix(entry.name)[0]: entry.name for entry in photos
    }
    return photos, {by_stem[stem] for stem in Extractor(recipe, "cpu").token_photos([*by_stem])}


@flow
def extract(
    photos: Annotated[urls.Location | Iterable[Entry], in_form(str)],
    store: Location,
    *,
    recipe: Annotated[Recipe | urls.Location, in_form(str)] = "default",
    token_photos: set[str] | None = None,
    prune: bool = False,
    image_column: str | None = None,
    cluster: Compute = HERE,
) -> ExtractSummary:
    """Extract the photos whose features are missing or damaged.

    Args:
        photos: A dataset: a folder, tars, Parquet or COCO JSON.
        store: The folder or URL for the features.
        recipe: Which features to extract: a built-in recipe's name, or a TOML file.
        token_photos: The photos that keep their tokens. By default, those with a mask.
        prune: Delete this recipe's shards that hold none of the photos.
        image_column: The column of photos in Parquet files, such as data.image.
    """
    given = photos if isinstance(photos, str | os.PathLike) else list(photos)
    extractor, wanted = list_photos(given, recipe, token_photos, cluster, image_column)
    if prune and (gap := next((each.entry.name for each in wanted if each.entry.problem), None)):
        say(f"Nothing is pruned, because {gap} could not be listed.")
        prune = False
    # Format 1 kept tokens for 3,000 photos at most. Only a training has to have the others.
    add_tokens = extractor.recipe.training.max_photos is not None
    return extract_wanted(wanted, store, extractor, cluster, add_tokens=add_tokens, prune=prune)


def extract_wanted(
    wanted: list[Wanted],
    store: urls.Location,
    extractor: Extractor,
    cluster: Cluster,
    **options: Any,
) -> ExtractSummary:
    """`options` are those of `update_store`."""
    started = time.monotonic()
    done = update_store(wanted, store, extractor, cluster, **options)

    def repair(damaged: str) -> Locations:
        again: dict[str, Any] = options | {"prune": False, "damaged": damaged}
        return update_store(wanted, store, extractor, cluster, **again).locations()

    return ExtractSummary.of(done.counts, started, features=FeatureStore(done.locations(), repair))


@task("list photos")
def list_photos(
    photos: urls.Location | list[Entry],
    recipe: Recipe | urls.Location,
    token_photos: set[str] | None,
    cluster: Cluster,
    image_column: str | None = None,
) -> tuple[Extractor, list[Wanted]]:
    recipe = load_recipe(recipe)
    if not isinstance(photos, list):
        photos, chosen = dataset_photos(os.fspath(photos), None, None, "", recipe, image_column)
        token_photos = chosen if token_photos is None else token_photos
    if not photos:
        raise UsageError("There are no photos to extract.")
    extractor = Extractor(recipe, cluster.backbone_device())
    if token_photos is None:
        token_photos = extractor.token_photos([entry.name for entry in photos])
    names = set(token_photos)
    return extractor, [
        Wanted(with_companion(entry, extractor.companion), entry.name in names) for entry in photos
    ]


@task("extract")
def update_store(
    wanted: list[Wanted],
    store: urls.Location,
    extractor: Extractor,
    cluster: Cluster,
    *,
    add_tokens: bool = True,
    other_needs: Sequence[Need] = (),
    prune: bool = False,
    damaged: str | None = None,
) -> StoreUpdate:
    """Plan against what the store holds, and split what is missing into Dask tasks."""
    with Lease(store) as lease:
        with planning(lease):
            run = StoreUpdate(wanted, lease, cluster, extractor)
            run.recognise()
            run.verify(damaged)
            status = run.plan(add_tokens, other_needs)
        with reporting(status, lease):
            run.compute()
            run.close(prune)
    return run
