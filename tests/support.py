"""What tests need from outside the repository."""

import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def require(available, reason):
    """Skip for users who lack something, but never let CI pass without it."""
    if available:
        return
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def shared(name):
    folder = SHARED_DATA / name
    require(folder.is_dir(), f"needs the dataset ../shared/data/{name}")
    return folder


def copy_pairs(name, count, destination):
    """Copy the first pairs of a real dataset, to be changed at will."""
    for kind in ("images", "masks"):
        (destination / kind).mkdir(parents=True)
        for path in sorted((shared(name) / kind).iterdir(), key=lambda path: path.stem)[:count]:
            (destination / kind / path.name).write_bytes(path.read_bytes())
    return destination
