"""What workers do with a tar: one opens it, any may predict its batches, and one joins them."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from saliency_core.errors import PictureError, StorageError
from saliency_core.inputs.content import reading
from saliency_core.inputs.photos import Photo
from saliency_core.inputs.tar_index import Group
from saliency_core.inputs.tars import OpenTar, ReadRange, Sample, open_tar, range_reader, samples_of
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.io.parts import to_parquet
from saliency_core.ledger.pieces import (
    Piece,
    join_pieces,
    pieces_folder,
    stored_pieces,
    write_piece,
)
from saliency_core.ledger.planning import RELEASE
from saliency_core.ledger.records import ROWS_FOLDER, Outputs, Pending, Record, Shard
from saliency_core.ledger.writer import IN_THE_WAY, ShardWriter
from saliency_core.models.base import Prediction
from saliency_core.rendering.naming import tar_path
from saliency_core.rendering.pictures import Rendered
from saliency_core.rendering.results import Row, failed_row
from saliency_core.rendering.tars import as_members, member_header, render_sample
from saliency_flows.cluster.jobs import Job, Work
from saliency_flows.tasks.predict import Finished, PredictJob, finished, seen_again

_BATCH_BYTES = 64 << 20
_BYTES_A_SAMPLE = 20_000
_COPIES_KEPT = 4
_PASSING = ("Crash", "Out of memory", "Unexpected error", "Cannot be", IN_THE_WAY)
"""How the causes of failure start that another try, on the same bytes, may not meet."""

_copies: dict[str, OpenTar] = {}
"""By their hash: the tars of which this process holds a plain, local copy."""
_copies_lock = threading.Lock()


class Tar(NamedTuple):
    """A tar that has been opened."""

    pending: Pending
    digest: str
    damage: str
    compressed: bool
    worker: str
    """The one that holds a copy of it, if it needs one."""
    groups: int

    @property
    def weight(self) -> float:
        return guessed_samples(1, self.pending.entry.size)


class TarBatch(NamedTuple):
    tar: Tar
    first: int
    groups: list[Group]


class Opened(NamedTuple):
    tar: Tar
    batches: list[TarBatch]
    pieces: list[Piece]
    """What an earlier run finished."""


class Predicted(NamedTuple):
    tar: str
    piece: Piece


class Closed(NamedTuple):
    """A tar that needs no more work."""

    tar: str
    weight: float
    finished: Finished


class Join(NamedTuple):
    tar: Tar
    pieces: list[Piece]


class TarSample(NamedTuple):
    tar: Tar
    group: int
    sample: Sample


def guessed_samples(tars: int, size: int) -> float:
    return tars + size / _BYTES_A_SAMPLE


class SamplesJob(PredictJob[TarBatch, Predicted, TarSample, Rendered]):
    unit = "%"

    def units(self, shard: TarBatch, result: Predicted) -> float:
        return shard.tar.weight * len(shard.groups) / shard.tar.groups

    def read(self, shard: TarBatch) -> Iterator[TarSample]:
        tar = shard.tar
        try:
            with reading(tar.pending.entry):
                read = _reader(tar, shard.groups)
                for number, group in enumerate(shard.groups, shard.first):
                    yield from (
                        TarSample(tar, number, sample) for sample in samples_of(group, read)
                    )
        except PictureError:
            raise _changed(tar) from None

    def name(self, item: TarSample) -> str:
        return f"{item.tar.pending.entry.name}/{item.sample.name}"

    def photo(self, item: TarSample) -> Photo:
        return item.sample.decode()

    def use(self, item: TarSample, photo: Photo, prediction: Prediction) -> Rendered:
        path = self.name(item)
        return render_sample(path, item.sample, photo, prediction, self.model_id, self.options)

    def commit(
        self, shard: TarBatch, outcomes: Iterable[tuple[TarSample, Rendered | PictureError | None]]
    ) -> Predicted:
        rows: list[Row] = []
        written: set[tuple[int, str]] = set()
        for item, made in outcomes:
            tar, group, sample = item
            name = tar.pending.entry.name
            if not isinstance(made, Rendered):
                rows.append(
                    failed_row(self.name(item), made or "", self.model_id, name, sample.key)
                )
                continue
            row = made.row | {"shard": name, "key": sample.key}
            if not tar.compressed:
                row |= {"photo_start": sample.start, "photo_size": len(sample.data)}
            # Two pictures of one sample share its caption, which is written once.
            if contents := {x: data for x, data in made.files.items() if (group, x) not in written}:
                written |= {(group, member) for member in contents}
                first, size = next((member, len(data)) for member, data in contents.items())
                row |= {"picture_start": len(member_header(first, size)), "picture_size": size}
                row |= {
                    "output_shard": tar_path(tar.pending.record.stem),
                    "members": as_members(contents),
                }
            rows.append(row)
        self.permit.confirm()
        groups = range(shard.first, shard.first + len(shard.groups))
        piece = write_piece(self.pieces_of(shard.tar), groups, rows)
        return Predicted(shard.tar.pending.entry.name, piece)

    def pieces_of(self, tar: Tar) -> str:
        record = tar.pending.record
        made_from = record.input, record.stem, tar.digest, self.model_id, self.options.digest
        return pieces_folder(self.permit.folder, *made_from)


@dataclass(frozen=True)
class OpenJob(Job[Shard, Opened | Closed]):
    samples: SamplesJob
    batch_size: int
    least_batches: int
    """So that a few small tars still reach every worker."""

    label = "Opening"

    def units(self, shard: Shard, result: Opened | Closed) -> float:
        if isinstance(result, Closed):
            return result.weight
        return result.tar.weight * sum(len(x.groups) for x in result.pieces) / result.tar.groups

    def run(self, shard: Shard, work: Work) -> Opened | Closed:
        job = self.samples
        (pending,) = job.pending(shard)
        entry, old = pending.entry, pending.record
        writer, digest = ShardWriter(job.permit, digest_of(shard.rows)), None
        try:
            if old.error.startswith(IN_THE_WAY):
                writer.needs(pending, tar_path(old.stem), None)
            with reading(entry):
                opened = open_tar(
                    entry.url, old.digest if entry.signature == old.signature != "" else ""
                )
            digest = opened.digest
            if not opened.groups:
                raise PictureError(opened.damage or "No picture: the tar holds none.")
        except PictureError as error:
            return _commit(writer, pending, job.failed(writer, pending, digest, error))
        holder = work.worker if opened.copy else ""
        tar = Tar(pending, digest, opened.damage, opened.compressed, holder, len(opened.groups))
        if opened.copy:
            _keep(opened)
        if pending.reusable and digest == old.digest and not self._can_do_better(tar, opened, work):
            _drop(digest)
            return _commit(writer, pending, seen_again(pending))
        pieces = stored_pieces(job.pieces_of(tar))
        return Opened(tar, list(self._batches(tar, opened.groups, pieces)), pieces)

    def _can_do_better(self, tar: Tar, opened: OpenTar, work: Work) -> bool:
        """Try the failed samples alone, so that one bad photo does not redo its tar every night."""
        failed = {name for name, _ in tar.pending.record.failed_samples}
        groups = [
            x for x in opened.groups if not failed.isdisjoint(each.name for each in x.members)
        ]
        members = (
            x for x in self.samples.read(TarBatch(tar, 0, groups)) if x.sample.name in failed
        )
        return any(isinstance(self.samples.outcome(each, work), Rendered) for each in members)

    def _batches(self, tar: Tar, groups: list[Group], pieces: list[Piece]) -> Iterator[TarBatch]:
        done = {number for piece in pieces for number in piece.groups}
        most = min(self.batch_size, -(-(len(groups) - len(done)) // self.least_batches))
        batch, size = TarBatch(tar, 0, []), 0
        for number, group in enumerate(groups):
            if batch.groups and (
                number in done or len(batch.groups) >= most or size > _BATCH_BYTES
            ):
                yield batch
                batch = TarBatch(tar, 0, [])
            if number not in done:
                if not batch.groups:
                    batch, size = TarBatch(tar, number, []), 0
                batch.groups.append(group)
                size += sum(member.size for member in group.members)
        if batch.groups:
            yield batch


@dataclass(frozen=True)
class JoinJob(Job[Join, Closed]):
    samples: SamplesJob

    label = "Joining"

    def units(self, shard: Join, result: Closed) -> float:
        return 0

    def run(self, shard: Join, work: Work) -> Closed:
        job, (tar, pieces) = self.samples, shard
        pending, name = tar.pending, tar.pending.entry.name
        _drop(tar.digest)
        writer, spent = ShardWriter(job.permit, tar.digest), tuple(x.part.url for x in pieces)
        if urls.is_local(pending.entry.url):  # its batches were read from the original
            now = files.stat(pending.entry.url)
            if now and (now.size, now.stamp) != (pending.entry.size, pending.entry.stamp):
                files.remove_all(spent)
                raise _changed(tar)
        outputs: Outputs = {}
        try:
            if not any(piece.succeeded + piece.failed for piece in pieces):
                raise PictureError(tar.damage or "No picture: the tar holds none.")
            with writer.stream(pending, tar_path(pending.record.stem), outputs) as file:
                damage = [failed_row(name, tar.damage, job.model_id, name)] if tar.damage else []
                rows = join_pieces(pieces, file, damage)
        except PictureError as error:
            return _commit(writer, pending, job.failed(writer, pending, tar.digest, error), spent)
        data = to_parquet(rows)
        path = f"{ROWS_FOLDER}/{digest_of(data)}.parquet"
        files.write_bytes(urls.join(job.permit.folder, path), data)
        outputs[path] = [digest_of(data)]
        failed = [
            (row["path"][len(name) + 1 :], row["error"])
            for row in rows.select(["path", "error"]).drop_null().to_pylist()
        ]
        found = {"succeeded": rows.num_rows - len(failed), "failed_samples": failed}
        record = job.succeeded(writer, pending, tar.digest, outputs, **found)
        return _commit(writer, pending, record, spent, computed=True)


def _commit(
    writer: ShardWriter,
    pending: Pending,
    record: Record,
    spent: tuple[str, ...] = (),
    computed: bool = False,
) -> Closed:
    entry, causes = pending.entry, [cause for _, cause in record.failures]
    passing = any(cause.startswith(_PASSING) or "pip install" in cause for cause in causes)
    lasting = causes and not passing and entry.stamp and not urls.is_local(entry.url)
    record = replace(record, known_bad=f"{RELEASE}:{entry.signature}" if lasting else "")
    done = finished(writer, [(pending.record, record, computed)], spent)
    return Closed(entry.name, guessed_samples(1, entry.size), done)


def _reader(tar: Tar, groups: list[Group]) -> ReadRange:
    url = tar.pending.entry.url
    if opened := _copies.get(tar.digest):
        return opened.read
    if not tar.compressed:
        return range_reader(url, groups)
    if (opened := open_tar(url)).digest != tar.digest:
        raise _changed(tar)
    _keep(opened)
    return opened.read


def _keep(opened: OpenTar) -> None:
    with _copies_lock:
        _copies[opened.digest] = opened
        while len(_copies) > _COPIES_KEPT:
            del _copies[next(iter(_copies))]


def _drop(digest: str) -> None:
    with _copies_lock:
        _copies.pop(digest, None)


def _changed(tar: Tar) -> StorageError:
    return StorageError(f"{urls.display(tar.pending.entry.url)} changed during the run. Run again.")
