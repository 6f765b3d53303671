"""What a worker does with a shard of photos, or with a tar."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import pyarrow.parquet as pq

from saliency_core.errors import PictureError, SaliencyError
from saliency_core.inputs.content import (
    Content,
    digest_of,
    digest_of_file,
    read_photos,
    reading,
    sighting,
)
from saliency_core.inputs.names import OUTPUT_FOLDERS
from saliency_core.inputs.sources import Entry
from saliency_core.inputs.tars import Sample, read_samples
from saliency_core.io import files, urls
from saliency_core.io.lease import Permit
from saliency_core.ledger.ownership import OutputWriter
from saliency_core.ledger.records import ROWS_FOLDER, Outputs, Record, Task
from saliency_core.rendering.naming import tar_path
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import Rendered, render_photo
from saliency_core.rendering.results import Row, failed_row, to_table
from saliency_core.rendering.tars import TarOutput
from saliency_flows.cluster.jobs import Work
from saliency_flows.tasks.models import ModelJob

_HELD_BYTES = 32 << 20


class Shard(NamedTuple):
    number: int
    tasks: list[Task]


class Finished(NamedTuple):
    records: dict[str, Record]
    computed: int
    claims: list[str]


@dataclass(frozen=True)
class _Predicting(ModelJob[Shard, Finished]):
    options: OutputOptions
    permit: Permit
    example: Entry | None
    """An input that the driver has seen, and that every worker must be able to see."""
    uses_backbone: bool
    seconds_per_unit: float

    label = "Predicting"

    def size(self, shard: Shard) -> int:
        return len(shard.tasks)

    def check(self) -> None:
        self.permit.confirm()
        super().check()
        if self.example and not files.exists(self.example.url):
            raise SaliencyError(f"It cannot see {urls.display(self.example.url)}.")

    def _succeed(
        self, writer: OutputWriter, task: Task, digest: str, outputs: Outputs, **found: Any
    ) -> Record:
        """The new record. Older outputs go, but for kinds not asked for now that are still true."""
        old = task.record
        still_true = (old.digest, old.model) == (digest, self.model_id)
        unasked = tuple(
            f"{OUTPUT_FOLDERS[kind]}/"
            for kind in OUTPUT_FOLDERS.keys() - {*self.options.save, "tar"}
        )
        older = {path: digests for path, digests in old.outputs.items() if path not in outputs}
        kept = {
            path: older.pop(path) for path in [*older] if still_true and path.startswith(unasked)
        }
        writer.remove(older)
        seen, options = sighting(task.entry), self.options.digest
        return Record(old.stem, seen, digest, self.model_id, options, kept | outputs, **found)

    def _fail(
        self, writer: OutputWriter, task: Task, digest: str | None, error: PictureError
    ) -> Record:
        """The new record. Older outputs go only if they are known to show another picture."""
        if digest in (None, task.record.digest):
            return replace(task.record, error=str(error))
        writer.remove(task.record.outputs)
        return Record(task.record.stem, error=str(error))


class PhotoJob(_Predicting):
    def run(self, shard: Shard, work: Work) -> Finished:
        writer = OutputWriter(self.permit, shard.number)
        digests: dict[str, str | None] = {}
        unchanged: dict[str, Record] = {}

        def changed() -> Iterator[tuple[Task, Content]]:
            contents = read_photos([task.entry for task in shard.tasks])
            for task, content in zip(shard.tasks, contents, strict=True):
                digests[task.entry.name] = content.digest
                if task.reusable and content.digest == task.record.digest:
                    unchanged[task.entry.name] = _seen_again(task)
                else:
                    yield task, content

        outcomes = work.steps(
            changed(),
            lambda item: item[0].entry.name,
            lambda item: self._prepare(item[1].decode()),
            lambda item, kept, deep: self._render(item[0], kept, deep),
        )
        records: dict[str, Record] = {}
        for batch in _held_together((task, made) for (task, _), made in outcomes):
            records |= self._write(writer, batch, digests)
        computed = sum(not record.error for record in records.values())
        return Finished(records | unchanged, computed, writer.claims)

    def _render(self, task: Task, kept: Any, deep: Any) -> Rendered:
        photo, prediction = self._finish(kept, deep)
        name, stem = task.entry.name, task.record.stem
        return render_photo(name, stem, photo, prediction, self.model_id, self.options)

    def _write(
        self,
        writer: OutputWriter,
        batch: list[tuple[Task, Rendered | PictureError]],
        digests: dict[str, Any],
    ) -> dict[str, Record]:
        written = iter(
            writer.write([(task, made.files) for task, made in batch if isinstance(made, Rendered)])
        )
        records = {}
        for task, made in batch:
            name = task.entry.name
            if isinstance(made, PictureError):
                records[name] = self._fail(writer, task, digests[name], made)
            elif isinstance(outputs := next(written), PictureError):
                records[name] = self._fail(writer, task, digests[name], outputs)
            else:
                found = {"row": made.row, "succeeded": 1}
                records[name] = self._succeed(writer, task, digests[name], outputs, **found)
        return records


class TarJob(_Predicting):
    unit = "tars"

    def run(self, shard: Shard, work: Work) -> Finished:
        (task,) = shard.tasks
        entry, old = task.entry, task.record
        writer = OutputWriter(self.permit, shard.number)
        digest, computed = None, 0
        try:
            with reading(entry):
                known = entry.stamp and old.sighting == sighting(entry)
                digest = old.digest if known else digest_of_file(entry.url)
            if task.reusable and digest == old.digest and not self._can_do_better(task, work):
                record = _seen_again(task)
            else:
                record = self._predict(writer, task, digest, work)
                computed = record.succeeded
        except PictureError as error:
            record = self._fail(writer, task, digest, error)
        return Finished({entry.name: record}, computed, writer.claims)

    def _can_do_better(self, task: Task, work: Work) -> bool:
        """Try the failed samples alone, so that one bad photo does not redo its tar every night."""
        failed = task.record.failed_samples.keys() - {""}
        if not failed:
            return False
        with files.open_read(task.entry.url) as file:
            samples = (each for each in _whole_samples(file, {}) if each[0] in failed)
            tar = TarOutput(io.BytesIO(), task.entry.name, "", self.model_id, self.options)
            return any(row["status"] != "failed" for _, row in self._rows(samples, tar, work))

    def _predict(self, writer: OutputWriter, task: Task, digest: str, work: Work) -> Record:
        name, stem = task.entry.name, task.record.stem
        outputs: Outputs = {}
        rows: list[Row] = []
        failed: dict[str, str] = {}
        with (
            files.open_read(task.entry.url) as source,
            writer.stream(task, tar_path(stem), outputs) as target,
            TarOutput(target, name, stem, self.model_id, self.options) as tar,
        ):
            for place, row in self._rows(_whole_samples(source, failed), tar, work):
                rows.append(row)
                if row["status"] == "failed":
                    failed[place] = row["error"]
            if not rows:
                raise PictureError(failed.get("", "No picture: the tar holds no samples."))
        succeeded = sum(row["status"] != "failed" for row in rows)
        if "" in failed:
            rows.append(failed_row(name, failed[""], self.model_id, name))
        buffer = io.BytesIO()
        pq.write_table(to_table(rows), buffer, compression="zstd")
        table = buffer.getvalue()
        writer.keep(task, f"{ROWS_FOLDER}/{digest_of(table)}.parquet", table, outputs)
        found = {"succeeded": succeeded, "failed_samples": failed}
        return self._succeed(writer, task, digest, outputs, **found)

    def _rows(
        self, samples: Iterable[tuple[str, Sample]], tar: TarOutput, work: Work
    ) -> Iterator[tuple[str, Row]]:
        outcomes = work.steps(
            samples,
            lambda item: item[0],
            lambda item: self._prepare(item[1].decode()),
            lambda item, kept, deep: tar.add(item[1], *self._finish(kept, deep)),
        )
        for (place, sample), row in outcomes:
            yield place, tar.fail(sample, row) if isinstance(row, PictureError) else row


def _seen_again(task: Task) -> Record:
    return replace(task.record, sighting=sighting(task.entry), error="")


def _whole_samples(file: IO[bytes], failed: dict[str, str]) -> Iterator[tuple[str, Sample]]:
    """Each with its number and name, since a name may come twice. Damage goes into `failed`."""
    try:
        for number, sample in enumerate(read_samples(file)):
            yield f"{number}/{sample.name}", sample
    except PictureError as error:
        failed[""] = str(error)


def _held_together(
    outcomes: Iterable[tuple[Task, Rendered | PictureError]],
) -> Iterator[list[tuple[Task, Rendered | PictureError]]]:
    """Batches that share one claim and are written side by side."""
    batch, size = [], 0
    for task, made in outcomes:
        batch.append((task, made))
        size += sum(map(len, made.files.values())) if isinstance(made, Rendered) else 0
        if size > _HELD_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
