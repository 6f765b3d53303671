"""One pass over a feature store, under its lease."""

from collections.abc import Iterable
from typing import Any

from rich.filesize import decimal

from saliency_core.feature_store.catalogue import Catalogue, Locations, as_entries
from saliency_core.feature_store.journal import Journal
from saliency_core.feature_store.shards import listing_digest
from saliency_core.feature_store.size import store_bytes
from saliency_core.inputs.entries import Entry
from saliency_core.io import urls
from saliency_core.io.batches import batched
from saliency_core.io.lease import Lease, state_url
from saliency_core.io.status import RunStatus
from saliency_core.models.extraction import Extractor
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import CRASH
from saliency_flows.console import say
from saliency_flows.steps.disk_room import Need, require_room
from saliency_flows.steps.summary import Pace
from saliency_flows.tasks.counts import Counts
from saliency_flows.tasks.extract import (
    ExtractJob,
    HashJob,
    Seen,
    VerifyJob,
    Wanted,
    photo_key,
    seen_entries,
)


class StoreUpdate:
    def __init__(
        self, wanted: list[Wanted], lease: Lease, cluster: Cluster, extractor: Extractor
    ) -> None:
        self.counts = Counts()
        self._lease, self._cluster, self._extractor = lease, cluster, extractor
        self._catalogue = Catalogue(lease, extractor.digest)
        self._seen = Journal(state_url(lease.folder, "photos"), lease)
        self._access = (self._seen.writer, self._catalogue.journal.writer, wanted[0].entry)
        self._wanted = [
            x._replace(last_error=self._recall(x.entry).get("error", "")) for x in wanted
        ]
        self._stored = self._catalogue.by_photo()
        self._digests: dict[str, str | None] = {
            entry.name: self._recall(entry).get("digest") for entry, *_ in wanted if entry.stamp
        }

    def recognise(self) -> None:
        """Hash the photos that look new, as the store may hold them under another name or time."""
        unknown = [wanted for wanted in self._wanted if not self._digests.get(wanted.entry.name)]
        if self._stored:
            for photos in self._cluster.map_items(HashJob(*self._access), unknown):
                self._note(photos)

    def verify(self, damaged: str | None) -> None:
        """Read the shards whose files have been touched, and drop those that are not whole."""
        if damaged:
            self._drop([damaged])
        used = list({shard.url: shard for shard, _ in self.locations().values()}.values())
        shard_urls = [shard.url for shard in used]
        local = urls.is_local(self._lease.folder)
        listings = (
            map(listing_digest, shard_urls)
            if local
            else self._cluster.spread(listing_digest, shard_urls)
        )
        touched = [shard for shard, now in zip(used, listings, strict=True) if shard.listing != now]
        broken = []
        for verdicts in self._cluster.map_items(VerifyJob(*self._access), touched):
            self._catalogue.journal.note(as_entries(shard for shard, whole in verdicts if whole))
            broken += [shard.url for shard, whole in verdicts if not whole]
        if broken:
            self._drop(broken)
            self.verify(None)  # some photos may have fallen back on an older shard

    def plan(self, add_tokens: bool, other_needs: Iterable[Need]) -> RunStatus:
        """`add_tokens` has a photo computed again if it is stored without tokens that it wants."""
        self._pending = [wanted for wanted in self._wanted if not self._has(wanted, add_tokens)]
        if self._pending:
            self._require_room(other_needs)
        self.counts.done = len(self._wanted) - len(self._pending)
        self._status = RunStatus(
            "extract", self._extractor.digest, self.counts.done, left=len(self._pending)
        )
        return self._status

    def compute(self) -> None:
        if not (pending := self._pending):
            return
        extractor, cluster, pace = self._extractor, self._cluster, Pace(self._status)
        job = ExtractJob(*self._access, extractor.recipe, extractor.digest, self._catalogue.folder)
        known = {wanted.entry.name for wanted in pending if wanted.last_error}
        results = cluster.map(
            job,
            batched(pending, cluster.shard_size(job, len(pending))),
            len(pending),
            isolate=True,
            known_crashes=sum(wanted.last_error == CRASH for wanted in pending),
            device=extractor.device,
        )
        for photos, shards in results:
            self._catalogue.journal.note(as_entries(shards))
            self._note(photos)
            failed = [seen for seen in photos if seen.error]
            for entry, _, error in failed:
                self.counts.fail(entry.name, error, entry.name in known)
                del self._digests[entry.name]
            done = len(photos) - len(failed)
            self.counts.add(Counts(done=done, computed=done))
            self._status.left -= len(photos)
            pace.advance(done, len(failed))
        self._stored = self._catalogue.by_photo()

    def close(self, prune: bool) -> None:
        if prune:
            used = {shard.url for shard, _ in self.locations().values()}
            self._catalogue.drop(self._catalogue.shard_urls() - used)
        self._lease.confirm()
        self._catalogue.tidy()
        self._seen.compact()

    def locations(self) -> Locations:
        return {
            name: (self._stored[digest], digest)
            for name, digest in self._digests.items()
            if digest is not None and digest in self._stored
        }

    def _has(self, wanted: Wanted, add_tokens: bool) -> bool:
        digest = self._digests.get(wanted.entry.name) or ""
        needs_tokens = wanted.tokens and add_tokens
        return digest in self._stored and self._stored[digest].photos[digest] >= needs_tokens

    def _require_room(self, other_needs: Iterable[Need]) -> None:
        recipe, folder, count = self._extractor.recipe, self._lease.folder, len(self._pending)
        tokens = sum(wanted.tokens for wanted in self._pending)
        size = store_bytes(recipe, tokens, count - tokens)
        message = f"The store in {urls.display(folder)} will take about {decimal(size)}"
        if self._stored:
            tokens = sum(shard.photos[digest] for digest, shard in self._stored.items())
            total = size + store_bytes(recipe, tokens, len(self._stored) - tokens)
            message += f" more, and {decimal(total)} in all for this recipe"
        say(f"{message}.")
        require_room([(folder, size), *other_needs])

    def _drop(self, shard_urls: list[str]) -> None:
        say(f"Damaged shards of features, to be computed again: {len(shard_urls):,}.")
        self._catalogue.drop(shard_urls)
        self._stored = self._catalogue.by_photo()

    def _note(self, photos: list[Seen]) -> None:
        self._digests |= {entry.name: digest for entry, digest, _ in photos}
        self._seen.note(seen_entries(photos))

    def _recall(self, entry: Entry) -> dict[str, Any]:
        return self._seen.entries.get(photo_key(entry)) or {}
