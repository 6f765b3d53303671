"""Writing outputs without ever replacing or deleting a file that is not ours.

A file is ours if its content is what we recorded. A worker writes a claim, with the digests, before
it writes the files, so that they are known even if it dies before its shard is committed.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from saliency_core.errors import PictureError
from saliency_core.inputs.content import digest_of, digest_of_file, digest_of_stream
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import overlapped
from saliency_core.io.documents import read_document, write_document
from saliency_core.io.lease import Permit, state_url
from saliency_core.io.markers import Markers
from saliency_core.ledger.records import Outputs, Record, Task, combined


class OutputWriter:
    """Writes for one attempt at one shard."""

    def __init__(self, permit: Permit, shard: int) -> None:
        self.claims: list[str] = []
        """To be removed once the shard is committed."""
        self._permit = permit
        self._out = permit.folder
        self._prefix = f"{permit.token}-{shard}-"

    def write(self, batch: list[tuple[Task, Mapping[str, bytes]]]) -> list[Outputs | PictureError]:
        """Write each task's files, or none of them if something is in the way of one."""
        outputs = [{path: [digest_of(data)] for path, data in made.items()} for _, made in batch]

        def inspect(index: int) -> list[str] | PictureError:
            try:
                wanted = outputs[index].items()
                return [path for path, (new,) in wanted if self._needs(batch[index][0], path, new)]
            except PictureError as error:
                return error

        verdicts = list(overlapped(inspect, range(len(batch)), self._out))
        claimed, writes = [], []
        for (task, made), digests, paths in zip(batch, outputs, verdicts, strict=True):
            if isinstance(paths, list) and paths:
                claimed.append((task, digests))
                writes += [(urls.join(self._out, path), made[path]) for path in paths]
        if claimed:
            self._claim(claimed)
        list(overlapped(lambda write: files.write_bytes(*write), writes, self._out))
        return [
            verdict if isinstance(verdict, PictureError) else digests
            for digests, verdict in zip(outputs, verdicts, strict=True)
        ]

    @contextmanager
    def stream(self, task: Task, path: str, outputs: Outputs) -> Iterator[IO[bytes]]:
        """Write a file too large to hold in memory, and add it to `outputs`."""
        url = urls.join(self._out, path)
        before = files.stat(url)
        self._needs(task, path, None)
        with files.open_write(url) as file:
            yield file
            digest = digest_of_stream(file)
            if files.stat(url) != before:
                self._needs(task, path, digest)
            outputs[path] = [digest]
            self._claim([(task, {path: [digest]})])

    def keep(self, task: Task, path: str, data: bytes, outputs: Outputs) -> None:
        """Write a file into our own state, where nothing can be in the way."""
        outputs[path] = [digest_of(data)]
        self._claim([(task, {path: outputs[path]})])
        files.write_bytes(urls.join(self._out, path), data)

    def remove(self, outputs: Outputs) -> None:
        if outputs:
            self._permit.confirm()
            remove_outputs(self._out, outputs)

    def _needs(self, task: Task, path: str, new: str | None) -> bool:
        """Whether the path has yet to get this content. Raises if what is there is not ours."""
        found = files.stat(urls.join(self._out, path))
        if found is None:
            return True
        if not found.is_dir:
            ours = task.record.outputs.get(path, [])
            digest = digest_of_file(found.url)
            if digest == new:
                return False
            if digest in ours or (ours and not found.size) or self._was_claimed(path, digest):
                return True
        raise PictureError(f"Output in the way: {path} is not as we wrote it, and was left alone.")

    def _was_claimed(self, path: str, digest: str) -> bool:
        """Whether another attempt at this shard wrote it. On a GPU, two may differ slightly."""
        return any(
            digest in claim["outputs"].get(path, ())
            for found in listing.list_dir(state_url(self._out, "claims"))
            if found.name.startswith(self._prefix)
            for claim in _read_claims(found.url).values()
        )

    def _claim(self, claimed: list[tuple[Task, Outputs]]) -> None:
        self._permit.confirm()
        url = state_url(self._out, "claims", f"{self._prefix}{secrets.token_hex(4)}.json")
        inputs = {
            task.entry.name: {"stem": task.record.stem, "outputs": outputs}
            for task, outputs in claimed
        }
        write_document(url, inputs=inputs)
        self.claims.append(url)


def remove_outputs(out: str, outputs: Outputs) -> None:
    """Delete those of the files that are still as we wrote them."""
    for path, digests in outputs.items():
        found = files.stat(urls.join(out, path))
        if found and not found.is_dir and digest_of_file(found.url) in digests:
            files.remove(found.url)


def settle_claims(out: str, markers: Markers) -> None:
    """Take note of what interrupted shards may have written, and have those inputs done again."""
    for found in listing.list_dir(state_url(out, "claims")):
        unsettled = {}
        for name, claim in _read_claims(found.url).items():
            record = Record(**(markers.get(name) or {"stem": claim["stem"]}))
            outputs = combined(record.outputs, claim["outputs"])
            if outputs != record.outputs:
                unsettled[name] = vars(replace(record, outputs=outputs, options=""))
        markers.commit(unsettled)
        files.remove(found.url)


def _read_claims(url: str) -> dict[str, dict]:
    document = read_document(url)
    return document["inputs"] if document else {}
