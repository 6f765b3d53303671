"""The durable record of finished work: numbered, immutable markers, of which the newest wins."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from saliency_core.io import files, listing, urls
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.diskmap import DiskMap
from saliency_core.io.documents import read_document, write_document
from saliency_core.io.lease import Lease

_MARKER = re.compile(r"(\d{10})\.json\.gz")
_MERGED_SIZE = 2000
_LOOSE_MARKERS = 32


class Markers:
    """A map from text to JSON values that survives anything. Only a lease's holder commits."""

    def __init__(self, folder: str, lease: Lease) -> None:
        self._folder = folder
        self._lease = lease
        self._entries = DiskMap()
        listed = (_MARKER.fullmatch(found.name) for found in listing.list_dir(folder))
        self._numbers = [int(match[1]) for match in listed if match]
        for marker in overlapped(read_document, map(self._url, self._numbers), folder):
            if marker is not None:
                self._entries.update(marker["entries"].items())

    def get(self, key: str) -> Any:
        return self._entries.get(key)

    def items(self) -> Iterator[tuple[str, Any]]:
        return self._entries.items()

    def commit(self, entries: Mapping[str, Any]) -> None:
        """Record all of these or none. A value of None removes its key."""
        if entries:
            self._write(entries)
            self._entries.update(entries.items())

    def merge(self) -> None:
        """Replace many small markers with a few large ones, so that the next run starts quickly."""
        old = list(self._numbers)
        if len(old) <= _LOOSE_MARKERS + 2 * len(self._entries) // _MERGED_SIZE:
            return
        for batch in batched(self.items(), _MERGED_SIZE):
            self._write(dict(batch))
        # Oldest first, so that an entry never outlives the marker that removed it.
        for number in old:
            files.remove(self._url(number))
        del self._numbers[: len(old)]

    def _write(self, entries: Mapping[str, Any]) -> None:
        self._lease.confirm()
        number = self._numbers[-1] + 1 if self._numbers else 0
        write_document(self._url(number), entries=entries)
        self._numbers.append(number)

    def _url(self, number: int) -> str:
        return urls.join(self._folder, f"{number:010d}.json.gz")
