"""Bring a feature store up to date with a set of photos."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from saliency_core.errors import UsageError
from saliency_core.feature_store.catalogue import Catalogue, FeatureStore, Locations
from saliency_core.feature_store.shards import listing_digest
from saliency_core.inputs.content import sighting
from saliency_core.inputs.names import split_suffix
from saliency_core.inputs.pairs import locate_dataset, pair_folders
from saliency_core.inputs.sources import Entry, list_pictures, with_ucm2
from saliency_core.io import urls
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.lease import Lease, state_url
from saliency_core.io.markers import Markers
from saliency_core.ledger.progress import Progress
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import Recipe, load_recipe
from saliency_flows.cluster.blame import CRASH
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Job
from saliency_flows.console import say
from saliency_flows.steps.summary import RunSummary, Tally
from saliency_flows.tasks.extract import ExtractJob, HashJob, Seen, VerifyJob, Wanted


@dataclass
class ExtractSummary(RunSummary):
    features: FeatureStore = field(kw_only=True, repr=False)


def dataset_photos(
    dataset: str | None, images: str | None, masks: str | None, mask_suffix: str, recipe: Recipe
) -> tuple[list[Entry], set[str]]:
    """A dataset's photos, with a mask or not yet, and those whose tokens `train` will want."""
    if dataset is not None and images is None and masks is None:
        images, masks = locate_dataset(dataset)
    elif dataset is not None or images is None:
        raise UsageError("Give either a dataset folder or --images.")
    pairs = pair_folders(images, masks or images, second_suffix=mask_suffix).pairs
    mask_urls = {pair.mask.url for pair in pairs}
    photos = [entry for entry in list_pictures(images) if entry.url not in mask_urls]
    if not photos:
        raise UsageError(f"There are no photos in {urls.display(images)}.")
    by_stem = {pair.name: pair.image.name for pair in pairs} or {
        split_suffix(entry.name)[0]: entry.name for entry in photos
    }
    return photos, {by_stem[stem] for stem in Extractor(recipe, "cpu").token_photos([*by_stem])}


def extract(
    photos: urls.Location | Iterable[Entry],
    store: urls.Location,
    *,
    cluster: Cluster,
    recipe: Recipe | urls.Location = "default",
    token_photos: set[str] | None = None,
    prune: bool = False,
) -> ExtractSummary:
    """Extract the photos whose features are missing or damaged.

    `photos` is a dataset's folder, or entries with unique names.
    `token_photos` names those that keep their tokens; by default the recipe chooses. `prune`
    deletes this recipe's shards that hold none of the photos.
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    if isinstance(photos, str | os.PathLike):
        photos, chosen = dataset_photos(os.fspath(photos), None, None, "", recipe)
        token_photos = chosen if token_photos is None else token_photos
    entries = list(map(with_ucm2, photos) if recipe.reads_ucm2 else photos)
    if not entries:
        raise UsageError("There are no photos to extract.")
    extractor = Extractor(recipe, "cpu")
    if token_photos is None:
        token_photos = extractor.token_photos([entry.name for entry in entries])
    wanted = [Wanted(entry, entry.name in token_photos) for entry in entries]

    def update(damaged: str | None = None) -> _Update:
        with Lease(store) as lease:
            run = _Update(wanted, lease, cluster, extractor.digest)
            run.recognise()
            run.verify(damaged)
            run.compute(extractor.recipe)
            run.close(prune and damaged is None)
        return run

    first = update()
    features = FeatureStore(first.locations(), repair=lambda url: update(url).locations())
    return ExtractSummary(**first.tally.fields(first.progress), features=features)


class _Update:
    """One pass over the store, under its lease."""

    def __init__(self, wanted: list[Wanted], lease: Lease, cluster: Cluster, digest: str) -> None:
        self.tally = Tally(limit=None)
        self.progress = Progress(stage="extract", method=digest)
        self._wanted, self._lease, self._cluster = wanted, lease, cluster
        self._access = (lease.permit, wanted[0].entry)
        self._catalogue = Catalogue(lease, digest)
        self._seen = Markers(state_url(lease.folder, "photos"), lease)
        self._stored = self._catalogue.by_photo()
        self._digests: dict[str, str | None] = {
            entry.name: self._recall(entry).get("digest") for entry, _ in wanted if entry.stamp
        }

    def recognise(self) -> None:
        """Hash the photos that look new, as the store may hold them under another name or time."""
        unknown = [entry for entry, _ in self._wanted if not self._digests.get(entry.name)]
        if self._stored:
            for photos in self._run(HashJob(*self._access), unknown):
                self._note(seen._replace(error=self._last_error(seen.entry)) for seen in photos)

    def verify(self, damaged: str | None) -> None:
        """Read the shards whose files have been touched, and drop those that are not whole."""
        if damaged:
            self._drop([damaged])
        used = list({shard.url: shard for shard, _ in self.locations().values()}.values())
        listings = overlapped(listing_digest, (shard.url for shard in used), self._lease.folder)
        touched = [shard for shard, now in zip(used, listings, strict=True) if shard.listing != now]
        broken = []
        for verdicts in self._run(VerifyJob(*self._access), touched):
            self._catalogue.commit(shard for shard, whole in verdicts if whole)
            broken += [shard.url for shard, whole in verdicts if not whole]
        if broken:
            self._drop(broken)
            self.verify(None)  # some photos may have fallen back on an older shard

    def compute(self, recipe: Recipe) -> None:
        pending = [wanted for wanted in self._wanted if not self._has(wanted)]
        progress = self.progress
        progress.done, progress.left = len(self._wanted) - len(pending), len(pending)
        crashes = sum(self._last_error(entry) == CRASH for entry, _ in pending)
        progress.save(self._lease)
        job = ExtractJob(*self._access, recipe, self._catalogue.folder)
        for photos, shards in self._run(job, pending, isolate=True, known_crashes=crashes):
            self._catalogue.commit(shards)
            failed = [seen for seen in photos if seen.error]
            for entry, _, error in failed:
                self.tally.fail(entry.name, error, known=bool(self._last_error(entry)))
            self._note(photos)
            for seen in failed:
                del self._digests[seen.entry.name]
            self.tally.computed += len(photos) - len(failed)
            progress.done += len(photos) - len(failed)
            progress.failed += len(failed)
            progress.left -= len(photos)
            progress.save(self._lease)
        self._stored = self._catalogue.by_photo()

    def close(self, prune: bool) -> None:
        if prune:
            used = {shard.url for shard, _ in self.locations().values()}
            self._catalogue.drop(self._catalogue.urls() - used)
        self._lease.confirm()
        self._catalogue.tidy()
        self._seen.merge()
        self.progress.finished = True
        self.progress.save(self._lease)

    def locations(self) -> Locations:
        return {
            name: (self._stored[digest], digest)
            for name, digest in self._digests.items()
            if digest is not None and digest in self._stored
        }

    def _has(self, wanted: Wanted) -> bool:
        digest = self._digests.get(wanted.entry.name) or ""
        return digest in self._stored and self._stored[digest].photos[digest] >= wanted.tokens

    def _drop(self, urls: list[str]) -> None:
        say(f"Damaged shards of features, to be computed again: {len(urls):,}.")
        self._catalogue.drop(urls)
        self._stored = self._catalogue.by_photo()

    def _run(self, job: Job, items: list[Any], **care: Any) -> Iterator[Any]:
        if items:
            shards = batched(items, self._cluster.shard_size(job, len(items)))
            yield from self._cluster.run(job, shards, len(items), **care)

    def _note(self, photos: Iterable[Seen]) -> None:
        changed = {}
        for entry, digest, error in photos:
            self._digests[entry.name] = digest
            if (fields := {"digest": digest, "error": error}) != self._recall(entry):
                changed[_key(entry)] = fields
        self._seen.commit(changed)

    def _recall(self, entry: Entry) -> dict[str, Any]:
        return self._seen.get(_key(entry)) or {}

    def _last_error(self, entry: Entry) -> str:
        return self._recall(entry).get("error", "")


def _key(entry: Entry) -> str:
    return f"{sighting(entry)}:{entry.name}"
