"""What workers do with a tar or a Parquet file: one opens it, and any may predict its batches."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from saliency_core.errors import PictureError, StorageError
from saliency_core.inputs.archives import NO_BYTES, Archive, open_archive, placed_samples
from saliency_core.inputs.content import read_photos, reading
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.photos import Photo
from saliency_core.inputs.tar_index import Group
from saliency_core.inputs.tars import ReadRange, Sample, range_reader
from saliency_core.io import urls
from saliency_core.io.digests import digest_of
from saliency_core.ledger.corrections import by_sample_key
from saliency_core.ledger.kept import Span, read_spans, sample_key, sample_spans
from saliency_core.ledger.pieces import Piece, pieces_folder, stored_pieces, write_piece
from saliency_core.ledger.planning import RELEASE
from saliency_core.ledger.records import Pending, Record, Shard
from saliency_core.ledger.writer import IN_THE_WAY, ShardWriter
from saliency_core.models.base import Prediction
from saliency_core.rendering.naming import archive_path
from saliency_core.rendering.results import Row, failed_row
from saliency_core.rendering.tars import render_sample
from saliency_flows.cluster.jobs import Job, Work
from saliency_flows.tasks.predict import (
    Change,
    Finished,
    Known,
    Made,
    PredictJob,
    finished,
    kept_is_true,
    seen_again,
)

_BATCH_BYTES = 64 << 20
_BYTES_A_SAMPLE = 20_000
_COPIES_KEPT = 4
_PASSING = ("Crash", "Out of memory", "Unexpected error", "Cannot be", IN_THE_WAY)
"""How the causes of failure start that another try, on the same bytes, may not meet."""

_copies: dict[str, Archive] = {}
"""By their hash: the archives of which this process holds a plain, local copy."""
_copies_lock = threading.Lock()


class Tar(NamedTuple):
    """An archive that has been opened."""

    pending: Pending
    digest: str
    damage: str
    compressed: bool
    worker: str
    """The one that holds a copy of it, if it needs one."""
    groups: int
    """Those that this run does."""
    limited: bool = False
    """Whether a limit leaves others undone."""
    image_column: str | None = None

    @property
    def weight(self) -> float:
        return guessed_samples(1, self.pending.entry.size)


class Chosen(NamedTuple):
    """A group that is to be done, and what can take the model's place for its samples."""

    number: int
    group: Group
    kept: dict[str, Span]


class TarBatch(NamedTuple):
    tar: Tar
    first: int
    """The place of its first group among those that are chosen."""
    groups: list[Chosen]


class Opened(NamedTuple):
    tar: Tar
    batches: list[TarBatch]
    pieces: list[Piece]
    """What an earlier run finished."""
    taken: int
    """The groups that count against a limit."""


class Predicted(NamedTuple):
    tar: str
    piece: Piece


class Closed(NamedTuple):
    """An archive that needs no more work."""

    tar: str
    weight: float
    finished: Finished


class TarSample(NamedTuple):
    tar: Tar
    group: int
    sample: Sample
    place: str
    known: Known


def guessed_samples(tars: int, size: int) -> float:
    return tars + size / _BYTES_A_SAMPLE


class SamplesJob(PredictJob[TarBatch, Predicted, TarSample]):
    unit = "%"

    def units(self, shard: TarBatch, result: Predicted) -> float:
        return shard.tar.weight * len(shard.groups) / shard.tar.groups

    def read(self, shard: TarBatch) -> Iterator[TarSample]:
        tar, pending = shard.tar, shard.tar.pending
        spans = [span for chosen in shard.groups for span in chosen.kept.values()]
        predictions = dict(zip(spans, read_spans(self.permit.folder, spans), strict=True))
        try:
            with reading(pending.entry, self.examples):
                read = _reader(tar, [chosen.group for chosen in shard.groups])
                for number, group, kept in shard.groups:
                    name = pending.entry.name
                    for sample, place in placed_samples(
                        name, tar.digest, tar.compressed, group, read
                    ):
                        if pending.samples is None or sample.name in pending.samples:
                            prediction = (
                                predictions[kept[sample.name]] if sample.name in kept else b""
                            )
                            mask = pending.corrections.get(sample.key)
                            correction = next(read_photos([mask])) if mask else None
                            known = Known(prediction, pending.record.model, correction)
                            yield TarSample(tar, number, sample, place, known)
        except PictureError:
            raise changed(tar) from None

    def name(self, item: TarSample) -> str:
        return f"{item.tar.pending.entry.name}/{item.sample.name}"

    def photo(self, item: TarSample) -> Photo:
        return item.sample.decode()

    def at_hand(self, item: TarSample) -> Known:
        return item.known

    def render(
        self, item: TarSample, row: Row, photo: Photo, prediction: Prediction
    ) -> tuple[Row, dict[str, bytes]]:
        row = row | {"shard": item.tar.pending.entry.name, "key": item.sample.key}
        return render_sample(row, item.sample, photo, prediction, self.options)[:2]

    def commit(
        self, shard: TarBatch, outcomes: Iterable[tuple[TarSample, Made | PictureError | None]]
    ) -> Predicted:
        rows: list[Row] = []
        written: set[tuple[int, str]] = set()
        name, stem = shard.tar.pending.entry.name, shard.tar.pending.record.stem
        for item, made in outcomes:
            if not isinstance(made, Made):
                rows.append(
                    failed_row(self.name(item), made or "", self.model_id, name, item.sample.key)
                )
                continue
            row = made.row | {"group": item.group, "photo_at": item.place}
            # Two pictures of one sample share its caption, which is written once.
            if members := [x for x in made.files.items() if (item.group, x[0]) not in written]:
                written |= {(item.group, member) for member, _ in members}
                row |= {"output_shard": archive_path(name, stem), "members": members}
            rows.append(row | {"computed": made.computed, "prediction": made.prediction})
        self.permit.confirm()
        groups = range(shard.first, shard.first + len(shard.groups))
        return Predicted(name, write_piece(self.pieces_of(shard.tar), groups, rows))

    def pieces_of(self, tar: Tar) -> str:
        record = tar.pending.record
        made_from = record.input, record.stem, tar.digest, self.model_id, self.options.digest
        kept = record.kept if kept_is_true(tar.pending, tar.digest) else ""
        return pieces_folder(
            self.permit.folder, *made_from, kept, tar.pending.given, str(tar.groups)
        )

    def open(self, pending: Pending, worker: str) -> tuple[Tar, list[Chosen]]:
        """With the groups that are asked for. Raises PictureError if it cannot be opened."""
        entry, old = pending.entry, pending.record
        with reading(entry, self.examples):
            digest = old.digest if entry.signature == old.signature != "" else ""
            archive = open_archive(entry.name, entry.url, digest, self.image_column)
        digest, groups, damage, compressed, copy = archive.contents
        if copy:
            _keep(archive)
        kept = sample_spans(
            self.permit.folder, pending.kept if kept_is_true(pending, digest) else None
        )
        chosen = []
        for number, group in enumerate(groups):
            names = [group.key, *(member.name for member in group.members)]
            if pending.samples is None or not pending.samples.isdisjoint(names):
                spans = {x: kept[key] for x in names if (key := sample_key(number, x)) in kept}
                chosen.append(Chosen(number, group, spans))
        members = (member.name for group in groups for member in group.members)
        pending = pending._replace(corrections=by_sample_key(pending.corrections, members))
        if archive.has_links:  # the listing cannot tell when it has changed
            pending = pending._replace(entry=entry._replace(stamp=""))
        tar = Tar(pending, digest, damage, compressed, worker if copy else "", len(chosen))
        return tar._replace(image_column=self.image_column), chosen


def spread_sample(chosen: list[Chosen], count: int) -> list[Chosen]:
    """In their order. A larger sample holds every smaller one."""
    lots = sorted(chosen, key=lambda each: digest_of(each.group.key.encode()))
    return sorted(lots[:count], key=lambda each: each.number)


@dataclass(frozen=True)
class OpenJob(Job[Shard, Opened | Closed]):
    samples: SamplesJob
    batch_size: int
    least_batches: int
    """So that a few small tars still reach every worker."""
    most: int | None = None
    """How many more samples a limit allows."""

    label = "Opening"

    def units(self, shard: Shard, result: Opened | Closed) -> float:
        if isinstance(result, Closed):
            return result.weight
        return result.tar.weight * sum(len(x.groups) for x in result.pieces) / result.tar.groups

    def run(self, shard: Shard, work: Work) -> Opened | Closed:
        job = self.samples
        (pending,) = job.pending(shard)
        old, writer, digest = pending.record, ShardWriter(job.permit, digest_of(shard.rows)), None
        try:
            if old.error.startswith(IN_THE_WAY) and job.options.save:
                writer.needs(pending, archive_path(old.input, old.stem), None)
            tar, chosen = job.open(pending, work.worker)
            pending, digest = tar.pending, tar.digest
            if not chosen:
                release(digest)
                raise PictureError(tar.damage or nothing_found(pending))
        except PictureError as error:
            return close(writer, pending, job.failed(writer, pending, digest, error))
        if pending.reusable and digest == old.digest and not self._can_do_better(tar, chosen, work):
            release(digest)
            return close(writer, pending, seen_again(pending))
        # What an earlier limit did is made again, from its kept predictions, to share one output.
        same = (old.digest, old.options, old.given) == (digest, job.options.digest, pending.given)
        earlier = old.limited if same else 0
        if self.most is not None and earlier + self.most < len(chosen):
            chosen = spread_sample(chosen, earlier + self.most)
            tar = tar._replace(groups=len(chosen), limited=True)
        pieces = stored_pieces(job.pieces_of(tar))
        return Opened(tar, list(self._batches(tar, chosen, pieces)), pieces, len(chosen) - earlier)

    def _can_do_better(self, tar: Tar, chosen: list[Chosen], work: Work) -> bool:
        """Try the failed samples alone, so that one bad photo does not redo its tar every night."""
        failed = {name for name, _ in tar.pending.record.failed_samples}
        groups = [x for x in chosen if not failed.isdisjoint(each.name for each in x.group.members)]
        members = (
            x for x in self.samples.read(TarBatch(tar, 0, groups)) if x.sample.name in failed
        )
        return any(isinstance(self.samples.outcome(each, work), Made) for each in members)

    def _batches(self, tar: Tar, groups: list[Chosen], pieces: list[Piece]) -> Iterator[TarBatch]:
        done = {number for piece in pieces for number in piece.groups}
        most = min(self.batch_size, -(-(len(groups) - len(done)) // self.least_batches))
        batch, size = TarBatch(tar, 0, []), 0
        for number, chosen in enumerate(groups):
            if batch.groups and (
                number in done or len(batch.groups) >= most or size > _BATCH_BYTES
            ):
                yield _slim(batch)
                batch = TarBatch(tar, 0, [])
            if number not in done:
                if not batch.groups:
                    batch, size = TarBatch(tar, number, []), 0
                batch.groups.append(chosen)
                size += sum(member.size for member in chosen.group.members)
        if batch.groups:
            yield _slim(batch)


def _slim(batch: TarBatch) -> TarBatch:
    """Without the names of other batches' samples, which would travel with every one."""
    pending = batch.tar.pending
    groups = [chosen.group for chosen in batch.groups]
    names = {x for key, members in groups for x in (key, *(member.name for member in members))}
    keys = names | {name.rpartition(".")[0] for name in names}
    masks: dict[str, Entry] = {x: pending.corrections[x] for x in keys if x in pending.corrections}
    samples = None if pending.samples is None else pending.samples & names
    record = replace(pending.record, failed_samples=[])
    pending = pending._replace(record=record, corrections=masks, samples=samples)
    return batch._replace(tar=batch.tar._replace(pending=pending))


def nothing_found(pending: Pending) -> str:
    if pending.samples:
        return "No such sample: it holds none of those that the list names."
    return "No picture: it holds none."


def close(
    writer: ShardWriter,
    pending: Pending,
    record: Record,
    spent: tuple[str, ...] = (),
    made: tuple[int, int] = (0, 0),
) -> Closed:
    """Commit an archive. `made` counts its samples that were computed, and those rendered."""
    entry, causes = pending.entry, {cause for _, cause in record.failures}
    passing = any(cause.startswith(_PASSING) or "pip install" in cause for cause in causes)
    costly = not urls.is_local(entry.url) or causes == {NO_BYTES}
    # What else is given may be the cause, and may change while the archive does not.
    lasting = (
        causes and not passing and entry.stamp and costly and not (record.error and pending.given)
    )
    record = replace(record, known_bad=f"{RELEASE}:{entry.signature}" if lasting else "")
    done = finished(writer, [Change(pending.record, record, *made)], spent)
    return Closed(entry.name, guessed_samples(1, entry.size), done)


def held_copy(tar: Tar) -> Archive:
    """This process's copy, which is made again if another worker opened the archive."""
    if archive := _copies.get(tar.digest):
        return archive
    archive = open_archive(tar.pending.entry.name, tar.pending.entry.url, "", tar.image_column)
    if archive.contents.digest != tar.digest:
        raise changed(tar)
    _keep(archive)
    return archive


def release(digest: str) -> None:
    with _copies_lock:
        _copies.pop(digest, None)


def changed(tar: Tar) -> StorageError:
    return StorageError(f"{urls.display(tar.pending.entry.url)} changed during the run. Run again.")


def _reader(tar: Tar, groups: list[Group]) -> ReadRange:
    if tar.compressed or tar.digest in _copies:
        return held_copy(tar).contents.read
    return range_reader(tar.pending.entry.url, groups)


def _keep(archive: Archive) -> None:
    with _copies_lock:
        _copies[archive.contents.digest] = archive
        while len(_copies) > _COPIES_KEPT:
            del _copies[next(iter(_copies))]
