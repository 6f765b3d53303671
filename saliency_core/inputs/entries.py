"""What a listing says of an input."""

from collections.abc import Callable
from typing import NamedTuple

from saliency_core.errors import UsageError
from saliency_core.inputs import names
from saliency_core.inputs.members import file_of
from saliency_core.io import files, urls

Companion = Callable[[str], str]
"""From a photo's URL to that of a further file, which some models read with each photo."""


class Entry(NamedTuple):
    """A photo or a tar of photos."""

    name: str
    """Relative, and safe to join to an output folder."""
    url: str
    size: int
    stamp: str
    """The time of change or the tag. Empty for a listed file that is missing."""
    companion: str = ""
    problem: str = ""
    """Why a folder or a link could not be listed. What it holds is unknown."""
    output_folder: str = ""
    """If it lies where `predict` writes: that folder, whose ledger says whether we wrote it."""
    output_path: str = ""

    @property
    def is_tar(self) -> bool:
        return self.name.lower().endswith(names.TARS)

    @property
    def signature(self) -> str:
        """While it stays the same, the file is not hashed again."""
        return f"{self.size}:{self.stamp}" if self.stamp else ""


def with_companion(entry: Entry, companion: Companion | None) -> Entry:
    """The photo with its further file, so that a change to either is a change to the entry."""
    if companion is None or entry.companion:
        return entry
    in_archive = names.is_archive(urls.basename(entry.url)) or file_of(entry.url) != entry.url
    if entry.is_tar or in_archive:
        raise UsageError(f"A model that reads contour files needs loose photos, not {entry.name}.")
    url = companion(entry.url)
    found = files.stat(url)
    beside = f"{found.size}:{found.stamp}" if found else "absent"
    return entry._replace(stamp=entry.stamp and f"{entry.stamp}+{beside}", companion=url)
