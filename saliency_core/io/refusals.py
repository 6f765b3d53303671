"""Telling a server that refuses one file from one that refuses them all."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from saliency_core.errors import Forbidden, MissingFile, StorageError
from saliency_core.io import files, listing, urls

_NEIGHBOURS = 8
_recent: deque[str] = deque(maxlen=4)
"""The last remote files that this process read."""


def note_read(url: str) -> None:
    if not urls.is_local(url) and url not in _recent:
        _recent.append(url)


def require_access(refused: str, others: Iterable[str], error: Forbidden) -> None:
    """Raise StorageError unless some other file of the same bucket or host can be read now."""
    store = urls.store_of(refused)
    known = [x for x in (*_recent.copy(), *others) if urls.store_of(x) == store and x != refused]
    is_web = refused.startswith("http")
    # A list of web links may name one file of each host, and a host need not let us in at all.
    if urls.is_local(refused) or (is_web and not known):
        return
    if not any(map(_can_be_read, chain(known, () if is_web else _neighbours(refused)))):
        raise StorageError(
            f"{error} No other file of {urls.display(store)} can be read either, so check the "
            "credentials. Finished work is kept, and the same command goes on from there."
        ) from None


def _neighbours(url: str) -> Iterator[str]:
    with suppress(Forbidden):
        listed = listing.children(urls.parent(url))
        yield from islice((x.url for x in listed if x.size and x.url != url), _NEIGHBOURS)


def _can_be_read(url: str) -> bool:
    with suppress(Forbidden, MissingFile):
        files.read_range(url, 0, 1)
        return True
    return False
