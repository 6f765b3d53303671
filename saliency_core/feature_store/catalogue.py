"""The feature store: which shard holds which photo's features, for one recipe.

Features are found by the photo's content, so that renaming photos, or sharing a store between
datasets, extracts nothing again and mixes nothing up.
"""

import re
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from saliency_core.errors import SaliencyError
from saliency_core.feature_store.journal import Journal
from saliency_core.feature_store.regions import TABLE_KEYS, regions_table
from saliency_core.feature_store.shards import (
    Arrays,
    DamagedShard,
    ShardReader,
    listing_digest,
    write_shard,
)
from saliency_core.io import files, listing, urls
from saliency_core.io.lease import Lease

T = TypeVar("T")

_SHARD_NAME = re.compile(r"[0-9a-f]{16}\.zarr")
_OPEN_SHARDS = 512


class StoredShard(NamedTuple):
    url: str
    digest: str
    listing: str
    """The `listing_digest` at which the shard was last known to be whole."""
    photos: dict[str, bool]
    """Whether each photo, named by the digest of its file, has its tokens."""


def shards_folder(store: str, recipe_digest: str) -> str:
    return urls.join(store, "features", recipe_digest, "shards")


def store_shard(folder: str, photos: Mapping[str, Arrays], tokens: set[str]) -> StoredShard:
    """Write a shard in a place of its own, for a worker given up for dead may still be writing."""
    url = urls.join(folder, f"{secrets.token_hex(8)}.zarr")
    digest = write_shard(url, photos)
    return StoredShard(url, digest, listing_digest(url), {key: key in tokens for key in photos})


def as_entries(shards: Iterable[StoredShard]) -> dict[str, Any]:
    return {
        urls.basename(url): {"digest": digest, "listing": listed, "photos": photos}
        for url, digest, listed, photos in shards
    }


def best_shards(folder: str, entries: Mapping[str, Any]) -> dict[str, StoredShard]:
    """The best shard for each photo: one with its tokens, if any has them."""
    best: dict[str, StoredShard] = {}
    for name, fields in sorted(entries.items()):
        shard = StoredShard(urls.join(folder, name), **fields)
        best |= {key: shard for key, tokens in shard.photos.items() if tokens or key not in best}
    return best


class Catalogue:
    """The committed shards of one recipe."""

    def __init__(self, lease: Lease, recipe_digest: str) -> None:
        self.folder = shards_folder(lease.folder, recipe_digest)
        self.journal = Journal(urls.join(urls.parent(self.folder), "markers"), lease)

    def by_photo(self) -> dict[str, StoredShard]:
        return best_shards(self.folder, self.journal.entries)

    def drop(self, shards: Iterable[str]) -> None:
        self.journal.commit({urls.basename(url): None for url in shards})

    def shard_urls(self) -> set[str]:
        return {urls.join(self.folder, name) for name in self.journal.entries}

    def tidy(self) -> None:
        """Delete the shards that were dropped, or never committed."""
        self.journal.compact()
        for found in listing.list_dir(self.folder):
            if _SHARD_NAME.fullmatch(found.name) and found.name not in self.journal.entries:
                files.remove_tree(found.url)


Locations = dict[str, tuple[StoredShard, str]]
"""By a photo's name: its shard, and its digest."""


class FeatureStore:
    """The features of one run's photos, by name. It can be read from several threads."""

    def __init__(self, locations: Locations, repair: Callable[[str], Locations]) -> None:
        """`repair(url)` computes a damaged shard again, and says where everything is now."""
        self._locations = locations
        self._repair = repair
        self._repairing = threading.Lock()
        self._reader = lru_cache(_OPEN_SHARDS)(ShardReader)

    def __contains__(self, name: str) -> bool:
        return name in self._locations

    def __len__(self) -> int:
        return len(self._locations)

    def keys(self, name: str) -> list[str]:
        return self._repaired(name, ShardReader.keys)

    def read(self, name: str, keys: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        wanted = self.keys(name) if keys is None else list(keys)
        return self._repaired(name, lambda reader, photo: reader.read(photo, wanted))

    def regions(self, name: str) -> pa.Table:
        """A row for each region of the photo, and a named column for each feature."""
        return regions_table(self.read(name, TABLE_KEYS))

    def digest(self, name: str) -> str:
        """Names the photo's content, and how its features were computed."""
        shard, photo = self._locations[name]
        return f"{urls.basename(urls.parent(urls.parent(shard.url)))}/{photo}"

    def _repaired(self, name: str, read: Callable[[ShardReader, str], T]) -> T:
        shard, photo = self._locations[name]
        try:
            return read(self._reader(shard.url, shard.digest), photo)
        except DamagedShard as damage:
            with self._repairing:
                if self._locations[name][0].url == shard.url:
                    self._locations = self._locations | self._repair(shard.url)
            repaired, photo = self._locations[name]
            if repaired.url == shard.url:
                raise SaliencyError(f"{damage} {name} could not be extracted again.") from None
            return read(self._reader(repaired.url, repaired.digest), photo)
