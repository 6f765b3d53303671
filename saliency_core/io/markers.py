"""The numbered JSON files in which format 1 recorded finished work. They are only migrated."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from saliency_core.io import listing
from saliency_core.io.batches import overlapped
from saliency_core.io.documents import read_document

_NAME = re.compile(r"(\d{10})\.json\.gz")


class Marker(NamedTuple):
    url: str
    number: int
    entries: dict[str, Any] | None
    """None if the file is damaged. A value of None removes its key, and the highest number wins."""


def read_markers(folder: str) -> Iterator[Marker]:
    """From the oldest on."""

    def read(found: listing.FileInfo) -> Marker:
        return Marker(
            found.url, int(found.name[:10]), (read_document(found.url) or {}).get("entries")
        )

    named = [found for found in listing.list_dir(folder) if _NAME.fullmatch(found.name)]
    return overlapped(read, named, folder)
