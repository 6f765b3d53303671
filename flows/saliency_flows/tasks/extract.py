"""What workers do for `extract`: hash photos, check stored shards, and compute features."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from saliency_core.errors import PictureError, SaliencyError
from saliency_core.feature_store.catalogue import StoredShard, as_entries, store_shard
from saliency_core.feature_store.journal import JournalWriter
from saliency_core.feature_store.shards import Arrays, DamagedShard, ShardReader, listing_digest
from saliency_core.features.graphs import backbone_orders
from saliency_core.inputs.content import Content, read_photos
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.members import require_visible
from saliency_core.models.extraction import Extractor, Views
from saliency_core.recipes.recipe import Recipe
from saliency_flows.cluster.jobs import FirstStep, Job, PhotoJob, Work
from saliency_flows.tasks.first_run import get_ready, require_network
from saliency_flows.tasks.models import trial_picture

_HELD_BYTES = 48 << 20
_BYTES_A_VIEW = 4 << 20


class Wanted(NamedTuple):
    entry: Entry
    tokens: bool = False
    last_error: str = ""


class Seen(NamedTuple):
    entry: Entry
    digest: str | None
    error: str = ""


class Extracted(NamedTuple):
    photos: list[Seen]
    shards: list[StoredShard]


class Fetched(NamedTuple):
    wanted: Wanted
    content: Content


def photo_key(entry: Entry) -> str:
    return f"{entry.signature}:{entry.name}"


def seen_entries(photos: Iterable[Seen]) -> dict[str, Any]:
    return {photo_key(entry): {"digest": digest, "error": error} for entry, digest, error in photos}


@dataclass(frozen=True)
class _StoreJob:
    photos: JournalWriter
    catalogue: JournalWriter
    example: Entry

    def check(self) -> None:
        self.photos.permit.confirm()
        if self.example.stamp:
            require_visible(self.example.url)


class HashJob(_StoreJob, Job[list[Wanted], list[Seen]]):
    label = "Looking for known photos"
    seconds_per_unit = 0.001

    def run(self, shard: list[Wanted], work: Work) -> list[Seen]:
        contents = zip(shard, read_photos([wanted.entry for wanted in shard]), strict=True)
        photos = [Seen(entry, content.digest, error) for (entry, _, error), content in contents]
        self.photos.commit(seen_entries(seen for seen in photos if seen.digest))
        return photos


class VerifyJob(_StoreJob, Job[list[StoredShard], list[tuple[StoredShard, bool]]]):
    label = "Checking stored features"
    unit = "shards"
    seconds_per_unit = 0.2

    def run(self, shard: list[StoredShard], work: Work) -> list[tuple[StoredShard, bool]]:
        """Each shard with its listing of now, and whether it is whole."""
        verdicts = []
        for stored in shard:
            listed = stored._replace(listing=listing_digest(stored.url))
            try:
                ShardReader(stored.url, stored.digest).verify()
            except DamagedShard:
                verdicts.append((listed, False))
            else:
                verdicts.append((listed, True))
        self.catalogue.commit(as_entries(stored for stored, whole in verdicts if whole))
        return verdicts


@lru_cache(maxsize=2)
def _extractor(recipe: Recipe, device: str) -> Extractor:
    return Extractor(recipe, device)


@dataclass(frozen=True)
class ExtractJob(_StoreJob, PhotoJob[list[Wanted], Extracted, Fetched, Views, Arrays]):
    recipe: Recipe
    features: str
    """The digest that names these features. It depends on the precision that makes them."""
    folder: str

    label = "Extracting"
    uses_backbone = True

    def check_deep(self) -> None:
        require_network(self.recipe.backbone, backbone_orders(self.recipe.backbone))

    def get_ready(self, device: str) -> None:
        get_ready(self.recipe.backbone, backbone_orders(self.recipe.backbone), device)

    def warm_up(self, device: str) -> None:
        extractor = _extractor(self.recipe, device)
        with suppress(PictureError):
            prepared = extractor.prepare(trial_picture(), False)
            extractor.finish(prepared.for_finish, extractor.deep([prepared.for_device])[0])

    def read(self, shard: list[Wanted]) -> Iterator[Fetched]:
        return map(Fetched, shard, read_photos([wanted.entry for wanted in shard]))

    def name(self, item: Fetched) -> str:
        return item.wanted.entry.name

    def segment(self, item: Fetched) -> FirstStep[Views]:
        pixels, extractor = item.content.decode().pixels, _extractor(self.recipe, "cpu")
        prepared = extractor.prepare(pixels, item.wanted.tokens, item.content.companion)
        size = _BYTES_A_VIEW * len(prepared.for_device)
        return FirstStep(prepared.for_finish, prepared.for_device, size)

    def backbone(self, inputs: Sequence[Any], device: str) -> list[Any]:
        extractor = _extractor(self.recipe, device)
        if extractor.digest != self.features:
            raise SaliencyError(
                "A worker would compute features in another precision than the store expects. "
                "Give --device, and the same SALIENCY_FLOAT32 on every machine."
            )
        return extractor.deep(inputs)

    def finish(self, item: Fetched, kept: Views, deep: Any) -> Arrays:
        return _extractor(self.recipe, "cpu").finish(kept, deep)

    def commit(
        self, shard: list[Wanted], outcomes: Iterable[tuple[Fetched, Arrays | PictureError | None]]
    ) -> Extracted:
        result = Extracted([], [])
        held: dict[str, Arrays] = {}
        tokens: set[str] = set()
        for (wanted, content), arrays in outcomes:
            if arrays is None or isinstance(arrays, PictureError):
                result.photos.append(Seen(wanted.entry, content.digest, str(arrays)))
                continue
            assert content.digest is not None
            result.photos.append(Seen(wanted.entry, content.digest))
            if content.digest not in tokens:  # a copy of the photo must not displace its tokens
                held[content.digest] = arrays
            if wanted.tokens:
                tokens.add(content.digest)
            if sum(array.nbytes for each in held.values() for array in each.values()) > _HELD_BYTES:
                result.shards.append(store_shard(self.folder, held, tokens))
                held, tokens = {}, set()
        if held:
            result.shards.append(store_shard(self.folder, held, tokens))
        self.catalogue.commit(as_entries(result.shards))
        self.photos.commit(seen_entries(result.photos))
        return result
