"""What a worker does with a shard of loose photos: predict, write the pictures, and commit."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from urllib.parse import quote

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.inputs.content import Content, read_photos
from saliency_core.inputs.members import require_visible
from saliency_core.inputs.names import OUTPUT_FOLDERS, split_suffix
from saliency_core.inputs.padding import unpadded
from saliency_core.inputs.photos import Photo
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import Permit
from saliency_core.ledger.kept import read_spans, write_block
from saliency_core.ledger.ledger import Commit
from saliency_core.ledger.origins import Source
from saliency_core.ledger.records import Outputs, Pending, Record, Shard, combined
from saliency_core.ledger.writer import ShardWriter
from saliency_core.models.base import Prediction
from saliency_core.rendering import kept
from saliency_core.rendering.corrections import read_correction
from saliency_core.rendering.naming import asked_folders
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import render_photo
from saliency_core.rendering.results import Row, without_pictures
from saliency_core.rendering.where import with_status
from saliency_flows.cluster.jobs import Item, Result
from saliency_flows.cluster.jobs import Shard as AnyShard
from saliency_flows.tasks.counts import Counts
from saliency_flows.tasks.models import ModelJob

_HELD_BYTES = 32 << 20


class Finished(NamedTuple):
    commit: Commit
    counts: Counts


class Known(NamedTuple):
    """What can take the model's place for a photo."""

    prediction: bytes = b""
    model: str = ""
    """The id of the one that made it."""
    correction: Content | None = None
    fields: Mapping[str, Any] = {}
    """The source's own, as far as the run needs them."""


class Made(NamedTuple):
    row: Row
    files: dict[str, bytes]
    computed: bool = False
    """Whether the model ran."""
    prediction: bytes = b""
    """A new one, to be kept."""


class Change(NamedTuple):
    """An input's record before and after, and how many of its photos were made in which way."""

    old: Record
    new: Record
    computed: int = 0
    rendered: int = 0


@dataclass(frozen=True)
class PredictJob(ModelJob[AnyShard, Result, Item, Made]):
    options: OutputOptions
    permit: Permit
    source: Source
    examples: tuple[str, ...]
    """The URLs of inputs that the driver has seen. They tell whether a worker has access."""
    seconds_per_unit: float = field()
    image_column: str | None = None
    label: str = "Predicting"
    needs_model: bool = True
    """If not, it is loaded only for a photo that proves to need it after all."""

    @abstractmethod
    def at_hand(self, item: Item) -> Known: ...

    @abstractmethod
    def render(
        self, item: Item, row: Row, photo: Photo, prediction: Prediction
    ) -> tuple[Row, dict[str, bytes]]: ...

    def check(self) -> None:
        self.permit.confirm()
        if self.needs_model:
            super().check()
        require_visible(*self.examples)

    def get_ready(self, device: str) -> None:
        super().get_ready(device)
        if "cutout" in self.options.save:
            from saliency_flows.tasks.first_run import get_refiner_ready

            get_refiner_ready()

    def warm_up(self, device: str) -> None:
        if self.needs_model:
            super().warm_up(device)

    def known(self, item: Item, photo: Photo) -> Prediction | None:
        data, _, correction, _ = self.at_hand(item)
        if correction:
            return read_correction(photo, correction)
        found = kept.from_bytes(data)
        return found.for_photo(photo) if found and found.padding == photo.padding else None

    def use(self, item: Item, photo: Photo, prediction: Prediction) -> Made:
        known, computed = self.at_hand(item), not isinstance(prediction, kept.Restored)
        row = {"path": self.name(item), "corrected": known.correction is not None}
        row["fields"] = known.fields
        row["model"] = known.model if known.prediction and not computed else self.model_id
        made = self.render(item, row, photo, prediction)
        return Made(*made, computed, kept.to_bytes(prediction, photo.padding))

    def pending(self, shard: Shard) -> list[Pending]:
        """The records are this corpus's now. But a part of a folder takes none from the whole."""
        source, inputs = self.source, []
        for each in shard.inputs(source.root):
            record, (name, url, *_) = each.record, each.entry
            if record.origin != source.origin or source.selection.startswith("folder"):
                record = replace(record, origin=source.origin, selection=source.selection)
            url = "" if url == urls.join(source.root, name) else urls.display(url)
            last_url = quote(url, "/:", errors="surrogateescape")
            inputs.append(each._replace(record=replace(record, last_url=last_url)))
        return inputs

    def succeeded(
        self,
        writer: ShardWriter,
        pending: Pending,
        digest: str,
        model: str,
        outputs: Outputs,
        **found: Any,
    ) -> Record:
        """The new record. Older outputs go, but for kinds not asked for now that are still true."""
        old, options = pending.record, self.options
        still_true = (old.digest, old.model, old.given) == (digest, model, pending.given)
        unasked = {*OUTPUT_FOLDERS.values()}.difference(asked_folders(options))
        folders = tuple(f"{folder}/" for folder in unasked if still_true)
        older = {path: digests for path, digests in old.outputs.items() if path not in outputs}
        staying = {path: older.pop(path) for path in [*older] if path.startswith(folders)}
        writer.remove(older)
        made_by = (pending.entry.signature, digest, model, options.digest)
        found |= {"given": pending.given, "shapes": options.shapes_digest, "last_url": old.last_url}
        found["fields"] = pending.fields
        return Record(
            old.input, old.stem, old.origin, old.selection, *made_by, staying | outputs, **found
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


def kept_is_true(pending: Pending, digest: str | None) -> bool:
    return pending.kept is not None and digest == pending.record.digest


def finished(writer: ShardWriter, changes: list[Change], spent: tuple[str, ...] = ()) -> Finished:
    """Commit a shard."""
    counts = Counts(overwritten=writer.overwritten)
    for old, new, computed, rendered in changes:
        counts.done += 0 if new.error else new.succeeded
        counts.computed += computed
        counts.rendered += rendered
        counts.replaced += computed * bool(old.digest and not old.partly_kept)
        known = dict(old.failures) if new.failures else {}
        for name, cause in new.failures:
            counts.fail(name, cause, name in known)
    changed = [x.new for x in changes if x.computed or x.rendered or x.new != x.old]
    return Finished(writer.commit(changed, spent), counts.shortened())


class Fetched(NamedTuple):
    pending: Pending
    content: Content
    known: Known = Known()
    row: Row | None = None
    """Its new row, if that follows from its old one. The photo is then not even read."""


class PhotosJob(PredictJob[Shard, Finished, Fetched]):
    def units(self, shard: Shard, result: Finished) -> int:
        return shard.size

    def read(self, shard: Shard) -> Iterator[Fetched]:
        wanted = []
        for pending in self.pending(shard):
            if row := self._row_alone(pending):
                yield Fetched(pending, Content(digest=pending.record.digest), row=row)
            else:
                wanted.append(pending)
        predictions = read_spans(self.permit.folder, [each.kept for each in wanted])
        masks = read_photos([mask for each in wanted for mask in each.corrections.values()])
        contents = read_photos([each.entry for each in wanted], self.examples)
        for pending, content, prediction in zip(wanted, contents, predictions, strict=True):
            prediction = prediction if kept_is_true(pending, content.digest) else b""
            mask = next(masks) if pending.corrections else None
            fields = json.loads(pending.fields or "{}")
            yield Fetched(pending, content, Known(prediction, pending.record.model, mask, fields))

    def name(self, item: Fetched) -> str:
        return item.pending.entry.name

    def photo(self, item: Fetched) -> Photo | None:
        pending, content, _, row = item
        if row or (pending.reusable and content.digest == pending.record.digest):
            return None
        return unpadded(content.decode(), lambda: _sidecar(pending.entry.url))

    def companion(self, item: Fetched) -> bytes | None:
        return item.content.companion

    def at_hand(self, item: Fetched) -> Known:
        return item.known

    def render(
        self, item: Fetched, row: Row, photo: Photo, prediction: Prediction
    ) -> tuple[Row, dict[str, bytes]]:
        return render_photo(row, item.pending.record.stem, photo, prediction, self.options)[:2]

    def commit(
        self, shard: Shard, outcomes: Iterable[tuple[Fetched, Made | PictureError | None]]
    ) -> Finished:
        writer, changes = ShardWriter(self.permit, digest_of(shard.rows)), []
        predictions = {}
        for batch in _held_together(outcomes):
            pictures = [(each, made.files) for each, _, made in batch if isinstance(made, Made)]
            written = iter(writer.write(pictures))
            for pending, digest, made in batch:
                old, outputs = pending.record, next(written) if isinstance(made, Made) else made
                if isinstance(outputs, PictureError):
                    changes.append(Change(old, self.failed(writer, pending, digest, outputs)))
                elif outputs is not None and digest and isinstance(made, Made):
                    new = self.succeeded(
                        writer,
                        pending,
                        digest,
                        made.row["model"],
                        outputs,
                        result=made.row,
                        succeeded=1,
                    )
                    if made.prediction:
                        predictions[old.input] = made.prediction
                    elif kept_is_true(pending, digest) and new.model == old.model:
                        new = replace(new, kept=old.kept)
                    changes.append(Change(old, new, made.computed, not made.computed))
                else:
                    changes.append(Change(old, seen_again(pending)))
        places = write_block(self.permit.folder, predictions)
        for number, change in enumerate(changes):
            if place := places.get(change.new.input):
                changes[number] = change._replace(new=replace(change.new, kept=place))
        return finished(writer, changes)

    def _row_alone(self, pending: Pending) -> Row | None:
        """Choosing a few photos of many should not cost a look at the many."""
        old, entry = pending.record, pending.entry
        now = entry.signature, pending.given, self.options.shapes_digest, ""
        if not (pending.kept and old.result and entry.stamp):
            return None
        if (old.signature, old.given, old.shapes, old.error) != now:
            return None
        fields = {"fields": json.loads(pending.fields or "{}")}
        try:
            row = with_status(without_pictures(old.result) | fields, self.options)
        except PictureError:
            return None
        return None if self.options.drawn and row["status"] == "ok" else row


def _sidecar(url: str) -> bytes:
    """What img2dataset writes beside a loose photo."""
    with suppress(MissingFile, Forbidden):
        if not url.startswith("http"):
            return files.read_bytes(f"{split_suffix(url)[0]}.json")
    return b""


def _held_together(
    outcomes: Iterable[tuple[Fetched, Made | PictureError | None]],
) -> Iterator[list[tuple[Pending, str | None, Made | PictureError | None]]]:
    """Batches that share one claim and are written side by side."""
    batch, size = [], 0
    for (pending, content, _, row), made in outcomes:
        batch.append((pending, content.digest, Made(row, {}) if row else made))
        size += sum(map(len, made.files.values())) if isinstance(made, Made) else 0
        if size > _HELD_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
