"""A disk that fills at a chosen write."""

import errno
import os
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest


@contextmanager
def disk_full_after(changes):
    """Yields a list that is empty unless the disk did fill."""
    counter, refused = count(), []

    def failing(call):
        def wrapper(target, *args, **kwargs):
            if not str(target).endswith(".partial") and next(counter) >= changes:
                refused.append(target)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return call(target, *args, **kwargs)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", failing(os.fsync))
        patch.setattr(Path, "unlink", failing(Path.unlink))
        yield refused
