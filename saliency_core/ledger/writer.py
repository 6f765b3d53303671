"""A worker's writes: a claim, then the outputs, then the records that commit them.

The claim holds the outputs' hashes, so that they are known as ours even if the worker dies.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO

from saliency_core.errors import PictureError
from saliency_core.inputs.names import OUTPUT_FOLDERS, is_archive
from saliency_core.io import files, urls
from saliency_core.io.batches import overlapped
from saliency_core.io.digests import digest_of, digest_of_stream
from saliency_core.io.lease import Permit
from saliency_core.io.ownership import inspect
from saliency_core.io.parts import from_parquet, list_parts, to_parquet, write_part
from saliency_core.ledger.ledger import Commit, ledger_folder
from saliency_core.ledger.records import (
    Outputs,
    Pending,
    Record,
    combined,
    from_row,
    pack,
    to_table,
)

IN_THE_WAY = "Output in the way"


class ShardWriter:
    """Writes for one attempt at one shard."""

    def __init__(self, permit: Permit, shard_id: str) -> None:
        self.claimed: dict[str, Outputs] = {}
        self._permit, self._out = permit, permit.folder
        self._tag = shard_id[:12]
        self._parts: list[str] = []
        self._replaced: set[str] = set()
        self._deleted: Counter[str] = Counter()

    @property
    def overwritten(self) -> Counter[str]:
        """How many outputs of earlier runs were replaced or deleted, as the summary names them."""
        return _counted(self._replaced, "replaced") + self._deleted

    def write(self, batch: list[tuple[Pending, dict[str, bytes]]]) -> list[Outputs | PictureError]:
        """Write each input's files, or none of them if something is in the way of one."""
        digests = [{path: [digest_of(data)] for path, data in made.items()} for _, made in batch]

        def needed(index: int) -> list[str] | PictureError:
            pending, wanted = batch[index][0], digests[index].items()
            try:
                return [
                    path
                    for path, (new,) in wanted
                    if pending.vacant or self.needs(pending, path, new)
                ]
            except PictureError as error:
                self._replaced.difference_update(digests[index])
                return error

        def put(index: int) -> Outputs | PictureError:
            (pending, made), paths = batch[index], verdicts[index]
            if isinstance(paths, PictureError):
                return paths
            try:
                for path in paths:
                    self._put(pending, path, made[path], digests[index][path][0])
            except PictureError as error:
                return error
            return digests[index]

        verdicts = list(overlapped(needed, range(len(batch)), self._out))
        self._claim(
            [
                (pending, outputs)
                for (pending, _), outputs, paths in zip(batch, digests, verdicts, strict=True)
                if isinstance(paths, list) and paths
            ]
        )
        return list(overlapped(put, range(len(batch)), self._out))

    @contextmanager
    def stream(self, pending: Pending, path: str, outputs: Outputs) -> Iterator[IO[bytes]]:
        """Write a file too large to hold in memory, and add it to `outputs`."""
        with files.open_write(urls.join(self._out, path)) as file:
            yield file
            digest = digest_of_stream(file)
            self.needs(pending, path, digest)
            outputs[path] = [digest]
            self._claim([(pending, outputs)])

    def needs(self, pending: Pending, path: str, new: str | None) -> bool:
        """Whether the path has yet to get this content. Raises if what is there is not ours."""
        found = inspect(urls.join(self._out, path), pending.record.outputs.get(path, ()))
        if found and found.content and found.content == new:
            return False
        if found and found.ours and new:
            self._replaced.add(path)
        if not found or found.ours or found.content in self._other_attempts.get(path, ()):
            return True
        raise PictureError(f"{IN_THE_WAY}: {path} is not as we wrote it, and was left alone.")

    def remove(self, outputs: Outputs) -> None:
        if outputs:
            self._permit.confirm()
            self._deleted += remove_outputs(self._out, outputs)

    def commit(self, records: list[Record], spent: tuple[str, ...] = ()) -> Commit:
        if not records:
            return Commit(spent=spent)
        return Commit(self._write_part("records", records), (*self._parts, *spent))

    def _put(self, pending: Pending, path: str, data: bytes, digest: str) -> None:
        url = urls.join(self._out, path)
        if pending.vacant and (files.create(url, data) or not self.needs(pending, path, digest)):
            return
        files.write_bytes(url, data)

    def _claim(self, claimed: list[tuple[Pending, Outputs]]) -> None:
        claims = [
            Record(old.input, old.stem, old.origin, old.selection, outputs=dict(outputs))
            for (_, old, *_), outputs in claimed
        ]
        if claims:
            self._write_part("claims", claims)
            self.claimed |= {claim.input: claim.outputs for claim in claims}

    def _write_part(self, kind: str, records: list[Record]) -> bytes:
        table, folder = to_table(records, self._permit.run), ledger_folder(self._out)
        self._permit.confirm()
        part = write_part(folder, self._permit.run, kind, to_parquet(table), self._tag)
        self._parts.append(part.url)
        return pack(table)

    @cached_property
    def _other_attempts(self) -> Outputs:
        """What earlier attempts at this shard claimed. On a GPU, two may differ slightly."""
        claimed: Outputs = {}
        for part in list_parts(ledger_folder(self._out)):
            if (part.number, part.tag) == (self._permit.run, self._tag) and (data := part.read()):
                for row in from_parquet(data).to_pylist():
                    claimed = combined(claimed, from_row(row).outputs)
        return claimed


def remove_outputs(out: str, outputs: Outputs) -> Counter[str]:
    """Delete those of the files that are still as we wrote them, and count them."""
    deleted = []
    for path, digests in outputs.items():
        found = inspect(url := urls.join(out, path), digests)
        if found and found.ours:
            files.remove(url)
            deleted.append(path)
    return _counted(deleted, "deleted")


def _counted(paths: Iterable[str], fate: str) -> Counter[str]:
    shown = (path for path in paths if path.partition("/")[0] in OUTPUT_FOLDERS.values())
    return Counter(f"{'archives' if is_archive(x) else 'pictures'}_{fate}" for x in shown)
