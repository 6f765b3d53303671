"""From the pieces of a tar or a Parquet file to its output, its rows and its kept predictions."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from saliency_core.errors import PictureError
from saliency_core.inputs.archives import parquet_of
from saliency_core.inputs.names import is_parquet
from saliency_core.io import files, urls
from saliency_core.io.batches import batched
from saliency_core.ledger import archive_rows
from saliency_core.ledger.kept import (
    SampleBlock,
    read_spans,
    sample_block,
    sample_key,
    sample_spans,
)
from saliency_core.ledger.pieces import Piece, piece_rows
from saliency_core.ledger.records import Outputs
from saliency_core.ledger.writer import ShardWriter
from saliency_core.rendering.naming import archive_path
from saliency_core.rendering.parquet import ParquetWriter
from saliency_core.rendering.results import Row, failed_row, without_pictures
from saliency_core.rendering.tars import TarWriter
from saliency_flows.cluster.jobs import Job, Work
from saliency_flows.tasks.predict import kept_is_true
from saliency_flows.tasks.tars import (
    Closed,
    SamplesJob,
    Tar,
    changed,
    close,
    held_copy,
    nothing_found,
    release,
)


class Join(NamedTuple):
    tar: Tar
    pieces: list[Piece]


@dataclass(frozen=True)
class JoinJob(Job[Join, Closed]):
    samples: SamplesJob

    label = "Joining"

    def units(self, shard: Join, result: Closed) -> float:
        return 0

    def run(self, shard: Join, work: Work) -> Closed:
        job, (tar, pieces) = self.samples, shard
        pending, old = tar.pending, tar.pending.record
        writer, spent = ShardWriter(job.permit, tar.digest), tuple(x.part.url for x in pieces)
        # Its batches were read from the original.
        if urls.is_local(pending.entry.url) and pending.entry.stamp:
            now = files.stat(pending.entry.url)
            if not now or (now.size, now.stamp) != (pending.entry.size, pending.entry.stamp):
                files.remove_all(spent)
                raise changed(tar)
        outputs: Outputs = {}
        try:
            if not any(piece.succeeded + piece.failed for piece in pieces):
                raise PictureError(tar.damage or nothing_found(pending))
            rows, kept = self._join(shard, writer, outputs)
        except PictureError as error:
            return close(writer, pending, job.failed(writer, pending, tar.digest, error), spent)
        finally:
            release(tar.digest)
        rows = pa.concat_tables([rows, _table(self._other_rows(tar, rows))]).combine_chunks()
        outputs |= archive_rows.write_rows(job.permit.folder, rows)
        failed = [
            (row["path"][len(old.input) + 1 :], row["error"])
            for row in rows.select(["path", "error"]).drop_null().to_pylist()
        ]
        reused = kept_is_true(pending, tar.digest)
        is_part = tar.limited or pending.samples is not None
        record = job.succeeded(
            writer,
            pending,
            tar.digest,
            old.model if reused else job.model_id,
            outputs,
            succeeded=rows.num_rows - len(failed),
            failed_samples=failed,
            kept=kept or (old.kept if reused else ""),
            partly_kept=is_part and (old.partly_kept or not reused),
            limited=tar.groups * tar.limited,
        )
        computed = sum(piece.computed for piece in pieces)
        rendered = sum(piece.succeeded for piece in pieces) - computed
        return close(writer, pending, record, spent, (computed, rendered))

    def _join(self, shard: Join, writer: ShardWriter, outputs: Outputs) -> tuple[pa.Table, str]:
        """The rows, and where the predictions lie if there are new ones."""
        (tar, pieces), tables = shard, []
        with self._output(tar, writer, outputs) as output, self._block(shard) as block:
            for rows in piece_rows(pieces):
                for row in rows:
                    if output and row["members"]:
                        output.add(row, {each["name"]: each["data"] for each in row["members"]})
                    if block and row["prediction"]:
                        name = row["path"][len(row["shard"]) + 1 :]
                        block.add(sample_key(row["group"], name), row["prediction"])
                tables.append(_table(rows))
            return pa.concat_tables(tables), self._with_older(tar, block) if block else ""

    @contextmanager
    def _output(
        self, tar: Tar, writer: ShardWriter, outputs: Outputs
    ) -> Iterator[TarWriter | ParquetWriter | None]:
        pending, options = tar.pending, self.samples.options
        name, url, *_ = pending.entry
        if not options.save:
            yield None
            return
        with ExitStack() as stack:
            path = archive_path(name, pending.record.stem)
            file = stack.enter_context(writer.stream(pending, path, outputs))
            output: TarWriter | ParquetWriter = TarWriter(file)
            if is_parquet(name):
                download = None if urls.is_local(url) else held_copy(tar).download
                source = stack.enter_context(parquet_of(url, download, tar.columns.photo))
                output = ParquetWriter(file, source, options)
            stack.callback(output.close)
            yield output

    @contextmanager
    def _block(self, shard: Join) -> Iterator[SampleBlock | None]:
        if not any(piece.computed for piece in shard.pieces):
            yield None
            return
        made_from = sorted(piece.part.url.rsplit("/", 2)[-1] for piece in shard.pieces)
        with sample_block(
            self.samples.permit.folder, shard.tar.pending.record.kept, *made_from
        ) as block:
            yield block

    def _with_older(self, tar: Tar, block: SampleBlock) -> str:
        out = self.samples.permit.folder
        older = sample_spans(
            out, tar.pending.kept if kept_is_true(tar.pending, tar.digest) else None
        )
        for keys in batched((key for key in older if key not in block.index), 1024):
            for key, data in zip(keys, read_spans(out, [older[x] for x in keys]), strict=True):
                block.add(key, data)
        return block.finish()

    def _other_rows(self, tar: Tar, rows: pa.Table) -> Iterator[Row]:
        """For damage, for listed samples that are not there, and for those that a limit left."""
        pending, job, done = tar.pending, self.samples, set(rows["path"].to_pylist())
        name, old = pending.entry.name, pending.record
        listed = {f"{name}/{sample}" for sample in pending.samples or ()}
        if tar.damage and not listed:
            yield failed_row(name, tar.damage, job.model_id, name)
        if not tar.limited:
            cause = tar.damage or "No such sample: the list names it, but it is not there."
            yield from (
                failed_row(path, cause, job.model_id, name) for path in sorted(listed - done)
            )
        elif old.digest == tar.digest and (path := archive_rows.rows_path(old)):
            earlier = archive_rows.read_rows(job.permit.folder, path)
            for row in earlier.to_pylist() if earlier else ():
                if row["key"] and row["path"] not in done and (row["path"] in listed or not listed):
                    yield without_pictures(row) | dict.fromkeys(archive_rows.PICTURE_PLACES)


def _table(rows: Iterator[Row] | list[Row]) -> pa.Table:
    return pa.Table.from_pylist(list(rows), archive_rows.SCHEMA)
