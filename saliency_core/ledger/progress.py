"""The counts that a run keeps up to date for `saliency status`."""

from dataclasses import dataclass

from saliency_core.io.documents import read_document, write_document
from saliency_core.io.lease import Lease, state_url


@dataclass
class Progress:
    stage: str
    method: str
    """The model's id, or the digest of the features' recipe."""
    done: int = 0
    failed: int = 0
    left: int = 0
    tars_left: int = 0
    """Tars are not opened in advance, so their photos are not in `left`."""
    finished: bool = False

    def save(self, lease: Lease) -> None:
        write_document(state_url(lease.folder, "progress.json"), **vars(self))


def read_progress(folder: str) -> Progress | None:
    fields = read_document(state_url(folder, "progress.json"))
    return Progress(**fields) if fields else None


def was_interrupted(folder: str) -> bool:
    """Whether the last run ended early. A photo may have crashed it, so the next one takes care."""
    progress = read_progress(folder)
    return progress is not None and not progress.finished
