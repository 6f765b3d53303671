"""What a worker does with a shard of loose photos: predict, write the pictures, and commit."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from saliency_core.errors import Forbidden, MissingFile, PictureError, SaliencyError
from saliency_core.inputs.content import Content, read_photos
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import OUTPUT_FOLDERS, split_suffix
from saliency_core.inputs.padding import unpadded
from saliency_core.inputs.photos import Photo
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import Permit
from saliency_core.ledger.ledger import Commit
from saliency_core.ledger.origins import Source
from saliency_core.ledger.records import Outputs, Pending, Record, Shard, combined
from saliency_core.ledger.writer import ShardWriter
from saliency_core.models.base import Prediction
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import Rendered, render_photo
from saliency_flows.cluster.jobs import Item, Outcome, Result
from saliency_flows.cluster.jobs import Shard as AnyShard
from saliency_flows.tasks.counts import Counts
from saliency_flows.tasks.models import ModelJob

_HELD_BYTES = 32 << 20


class Finished(NamedTuple):
    commit: Commit
    counts: Counts


@dataclass(frozen=True)
class PredictJob(ModelJob[AnyShard, Result, Item, Outcome]):
    options: OutputOptions
    permit: Permit
    source: Source
    example: Entry | None
    """An input that the driver has seen, and that every worker must be able to see."""
    seconds_per_unit: float = field()

    label = "Predicting"

    def check(self) -> None:
        self.permit.confirm()
        super().check()
        if self.example and not files.exists(self.example.url):
            raise SaliencyError(f"It cannot see {urls.display(self.example.url)}.")

    def pending(self, shard: Shard) -> list[Pending]:
        """The records are this corpus's now. But a part of a folder takes none from the whole."""
        source, inputs = self.source, []
        for each in shard.inputs(source.root):
            if each.record.origin != source.origin or source.selection.startswith("folder"):
                ours = replace(each.record, origin=source.origin, selection=source.selection)
                each = each._replace(record=ours)
            inputs.append(each)
        return inputs

    def succeeded(
        self, writer: ShardWriter, pending: Pending, digest: str, outputs: Outputs, **found: Any
    ) -> Record:
        """The new record. Older outputs go, but for kinds not asked for now that are still true."""
        old = pending.record
        still_true = (old.digest, old.model) == (digest, self.model_id)
        unasked = OUTPUT_FOLDERS.keys() - {*self.options.save, "tar"}
        folders = tuple(f"{OUTPUT_FOLDERS[kind]}/" for kind in unasked if still_true)
        older = {path: digests for path, digests in old.outputs.items() if path not in outputs}
        kept = {path: older.pop(path) for path in [*older] if path.startswith(folders)}
        writer.remove(older)
        made_by = (pending.entry.signature, digest, self.model_id, self.options.digest)
        return Record(
            old.input, old.stem, old.origin, old.selection, *made_by, kept | outputs, **found
        )

    def failed(
        self, writer: ShardWriter, pending: Pending, digest: str | None, error: PictureError
    ) -> Record:
        """The new record. Older outputs go only if they are known to show another picture."""
        old, claimed = pending.record, writer.claimed.get(pending.record.input, {})
        if digest not in (None, old.digest):
            writer.remove(combined(old.outputs, claimed))
            return Record(old.input, old.stem, old.origin, old.selection, error=str(error))
        if claimed:
            old = replace(old, outputs=combined(old.outputs, claimed), options="")
        return replace(old, error=str(error), known_bad="")


def seen_again(pending: Pending) -> Record:
    return replace(pending.record, signature=pending.entry.signature, error="")


def finished(
    writer: ShardWriter, changes: list[tuple[Record, Record, bool]], spent: tuple[str, ...] = ()
) -> Finished:
    """Commit a shard, from each input's old record, its new one, and whether it was computed."""
    counts = Counts()
    for old, new, computed in changes:
        succeeded = 0 if new.error else new.succeeded
        counts.done += succeeded
        counts.computed += succeeded * computed
        counts.replaced += succeeded * (computed and bool(old.digest))
        known = dict(old.failures) if new.failures else {}
        for name, cause in new.failures:
            counts.fail(name, cause, name in known)
    changed = [new for old, new, computed in changes if computed or new != old]
    return Finished(writer.commit(changed, spent), counts.shortened())


class Fetched(NamedTuple):
    pending: Pending
    content: Content


class PhotosJob(PredictJob[Shard, Finished, Fetched, Rendered]):
    def units(self, shard: Shard, result: Finished) -> int:
        return shard.size

    def read(self, shard: Shard) -> Iterator[Fetched]:
        inputs = self.pending(shard)
        return map(Fetched, inputs, read_photos([each.entry for each in inputs]))

    def name(self, item: Fetched) -> str:
        return item.pending.entry.name

    def photo(self, item: Fetched) -> Photo | None:
        pending, content = item
        if pending.reusable and content.digest == pending.record.digest:
            return None
        return unpadded(content.decode(), lambda: _sidecar(pending.entry.url))

    def companion(self, item: Fetched) -> bytes | None:
        return item.content.companion

    def use(self, item: Fetched, photo: Photo, prediction: Prediction) -> Rendered:
        name, stem = self.name(item), item.pending.record.stem
        return render_photo(name, stem, photo, prediction, self.model_id, self.options)

    def commit(
        self, shard: Shard, outcomes: Iterable[tuple[Fetched, Rendered | PictureError | None]]
    ) -> Finished:
        writer, changes = ShardWriter(self.permit, digest_of(shard.rows)), []
        for batch in _held_together(outcomes):
            pictures = [(each, made.files) for each, _, made in batch if isinstance(made, Rendered)]
            written = iter(writer.write(pictures))
            for pending, digest, made in batch:
                outputs = next(written) if isinstance(made, Rendered) else made
                if isinstance(outputs, PictureError):
                    record = self.failed(writer, pending, digest, outputs)
                elif outputs is not None and digest and isinstance(made, Rendered):
                    record = self.succeeded(
                        writer, pending, digest, outputs, result=made.row, succeeded=1
                    )
                else:
                    record = seen_again(pending)
                changes.append((pending.record, record, isinstance(outputs, dict)))
        return finished(writer, changes)


def _sidecar(url: str) -> bytes:
    """What img2dataset writes beside a loose photo."""
    with suppress(MissingFile, Forbidden):
        if not url.startswith("http"):
            return files.read_bytes(f"{split_suffix(url)[0]}.json")
    return b""


def _held_together(
    outcomes: Iterable[tuple[Fetched, Rendered | PictureError | None]],
) -> Iterator[list[tuple[Pending, str | None, Rendered | PictureError | None]]]:
    """Batches that share one claim and are written side by side."""
    batch, size = [], 0
    for (pending, content), made in outcomes:
        batch.append((pending, content.digest, made))
        size += sum(map(len, made.files.values())) if isinstance(made, Rendered) else 0
        if size > _HELD_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
