"""What workers do for `extract`: hash photos, check stored shards, and compute features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from saliency_core.errors import PictureError, SaliencyError
from saliency_core.feature_store.catalogue import StoredShard, store_shard
from saliency_core.feature_store.shards import Arrays, DamagedShard, ShardReader, listing_digest
from saliency_core.inputs.content import Content, read_photos
from saliency_core.inputs.sources import Entry
from saliency_core.io import files, urls
from saliency_core.io.lease import Permit
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import Recipe
from saliency_flows.cluster.jobs import Job, Work

_HELD_BYTES = 48 << 20


class Wanted(NamedTuple):
    entry: Entry
    tokens: bool


class Seen(NamedTuple):
    entry: Entry
    digest: str | None
    error: str = ""


class Extracted(NamedTuple):
    photos: list[Seen]
    shards: list[StoredShard]


@dataclass(frozen=True)
class _StoreJob:
    permit: Permit
    example: Entry

    def check(self) -> None:
        self.permit.confirm()
        if self.example.stamp and not files.exists(self.example.url):
            raise SaliencyError(f"It cannot see {urls.display(self.example.url)}.")


class HashJob(_StoreJob, Job[list[Entry], list[Seen]]):
    label = "Looking for known photos"
    seconds_per_unit = 0.001

    def run(self, shard: list[Entry], work: Work) -> list[Seen]:
        contents = zip(shard, read_photos(shard), strict=True)
        return [Seen(entry, content.digest) for entry, content in contents]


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
        return verdicts


@lru_cache(maxsize=2)
def _extractor(recipe: Recipe, device: str) -> Extractor:
    return Extractor(recipe, device)


@dataclass(frozen=True)
class ExtractJob(_StoreJob, Job[list[Wanted], Extracted]):
    recipe: Recipe
    folder: str

    label = "Extracting"
    uses_backbone = True

    def check_deep(self) -> None:
        from saliency_core.features.weights import locate_weights

        locate_weights(self.recipe.backbone)

    def deep(self, inputs: Sequence[Any], device: str) -> list[Any]:
        return _extractor(self.recipe, device).deep(inputs)

    def run(self, shard: list[Wanted], work: Work) -> Extracted:
        extractor = _extractor(self.recipe, "cpu")

        def prepare(item: tuple[Wanted, Content]) -> tuple[Any, Any]:
            photo = item[1].decode()
            prepared = extractor.prepare(photo.pixels, item[0].tokens, photo.ucm2)
            return prepared.for_finish, prepared.for_device

        outcomes = work.steps(
            zip(shard, read_photos([wanted.entry for wanted in shard]), strict=True),
            lambda item: item[0].entry.name,
            prepare,
            lambda _, kept, deep: extractor.finish(kept, deep),
        )
        result = Extracted([], [])
        held: dict[str, Arrays] = {}
        tokens: set[str] = set()
        for (wanted, content), arrays in outcomes:
            if isinstance(arrays, PictureError):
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
        return result
