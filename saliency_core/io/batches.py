"""Going through long streams a bounded piece at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Protocol, TypeVar

from saliency_core.io import urls

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 16


class Spread(Protocol):
    """Like `map`, for calls that wait on remote storage. A cluster makes them on its workers."""

    def __call__(self, call: Callable[[T], R], items: list[T], /) -> Iterable[R]: ...


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def in_threads(call: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for batch in batched(items, _THREADS):
            yield from pool.map(call, batch)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def overlapped(call: Callable[[T], R], items: Iterable[T], where: str) -> Iterator[R]:
    """Like `map`, but several calls wait at once when the storage at `where` is remote."""
    return map(call, items) if urls.is_local(where) else in_threads(call, items)
