"""Where a training keeps its checkpoint, and features that have no store, until it ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import Lease
from saliency_core.training.destination import nearest_existing


@contextmanager
def unfinished_folder(out: urls.Location) -> Iterator[str]:
    """A local folder that every training into `out` finds. It outlives one that is stopped."""
    folder = _folder(urls.absolute(out))
    existing = nearest_existing(folder)

    def remove() -> None:
        files.remove_tree(folder)
        files.remove_empty(urls.parent(folder), up_to=existing)

    with Lease(folder):
        try:
            yield folder
        except UsageError:  # the same command would only be refused again
            if existing != folder:
                remove()
            raise
        remove()


def _folder(out: str) -> str:
    if urls.is_local(out):
        return urls.join(out, ".training")
    # Features are read again in every epoch, which should not be over a network unasked.
    cache = urls.absolute(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    name = digest_of(urls.display(out).encode(errors="surrogateescape"))
    return urls.join(cache, "saliency-flows", "training", name)
