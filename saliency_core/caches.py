"""Places for compiled kernels and exported graphs, even with a read-only install and home."""

import atexit
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def provide_kernel_cache() -> None:
    """Call before any kernel is defined: with nowhere to write, Numba raises at the definition."""
    usual = (
        os.environ.get("NUMBA_CACHE_DIR"),
        Path(__file__).parent / "__pycache__",
        _home() / "numba",
    )
    if any(folder and _can_write(Path(folder)) for folder in usual):
        return
    from numba.core import config

    # Not through the environment: a worker on another host must check the folder for itself.
    config.CACHE_DIR = _private_folder()  # type: ignore[attr-defined]


def graph_folder() -> Path:
    usual = Path(os.environ.get("SALIENCY_CACHE") or _home() / "saliency-flows")
    return usual if _can_write(usual) else Path(_private_folder())


def _home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111


def _can_write(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return True
    return False


@cache
def _private_folder() -> str:
    """What is found there is run, so nobody else may be able to write in it."""
    folder = Path(tempfile.gettempdir(), f"saliency-numba-{os.getuid()}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
        return str(folder)
    own = tempfile.mkdtemp(prefix=folder.name)
    atexit.register(shutil.rmtree, own, ignore_errors=True)
    return own
