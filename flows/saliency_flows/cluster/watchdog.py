"""Ends a worker that is stuck on a photo. Nothing else stops a thread inside compiled code."""

import faulthandler
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_deadlines: dict[object, float] = {}


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Exit the process, with a traceback in its log, unless the block ends in time."""
    token = object()
    with _lock:
        _deadlines[token] = time.monotonic() + seconds
        _arm()
    try:
        yield
    finally:
        with _lock:
            del _deadlines[token]
            _arm()


def _arm() -> None:
    # A process has one such timer, and a worker may have several threads.
    if _deadlines:
        left = max(min(_deadlines.values()) - time.monotonic(), 0.001)
        faulthandler.dump_traceback_later(left, exit=True, file=sys.__stderr__ or 2)
    else:
        faulthandler.cancel_dump_traceback_later()
