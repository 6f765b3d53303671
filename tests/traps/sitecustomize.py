"""Makes marked photos misbehave in every process that has this folder on its PYTHONPATH.

The mark is a word after the end of the JPEG, so that the picture stays the same.
"""

import ctypes
import os
import resource
import time
from pathlib import Path

from PIL import Image

_open = Image.open
_folder = Path(os.environ["TRAP_FOLDER"])


def _trapped_open(file, *args, **kwargs):
    data = file.getvalue() if hasattr(file, "getvalue") else b""
    if data.endswith(b"CRASH"):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    if data.endswith(b"HANG"):
        ctypes.PyDLL(None).sleep(3600)  # in compiled code, holding the interpreter's lock
    if data.endswith(b"GATE") and not (_folder / "open").exists():
        (_folder / f"waiting-{os.getpid()}").touch()
        while not (_folder / "open").exists():
            time.sleep(0.05)
        if (_folder / "full").exists():  # the kernel now refuses a write part of the way through
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    return _open(file, *args, **kwargs)


Image.open = _trapped_open
