"""The released folders, opened by a changed copy of the package."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import saliency_core
from services import saliency

RELEASED = Path(__file__).parent / "format-1"
PREDICT = ("predict", "inputs/test/images", "--model")


@pytest.fixture
def package(tmp_path):
    """With `PYTHONPATH=tmp_path`, it takes the place of the installed one."""
    shutil.copytree(RELEASED, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    source, compiled = Path(saliency_core.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "saliency_core", ignore=compiled)


def test_settings_that_a_later_release_adds_change_no_identity(package, tmp_path):
    def add(file, after, line):
        text = (package / file).read_text()
        assert after in text
        (package / file).write_text(text.replace(after, f"{after}\n    {line}"))

    add("recipes/recipe.py", "(Settings):", "added: int = 3")
    add("models/hs.py", "class Choices:", "added: int = 3")
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path)}}
    for model in ("model", "hs"):
        run = saliency(*PREDICT, model, "--out", f"by-{model}", **options)
        assert "3 already done" in run.stdout + run.stderr
    store = ("--store", "store", "--recipe", "recipe.toml", "--device", "cpu")
    run = saliency("extract", "inputs/train", *store, **options)
    assert "12 already done" in run.stdout + run.stderr

    program = """
from saliency_core.models.hs import Choices, HierarchicalSaliency
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import load_recipe
recipe = load_recipe()
assert "added" not in str(recipe.identity())
used = recipe.changed(regions={"added": 4})
assert Extractor(used, "cpu").digest != Extractor(recipe, "cpu").digest
assert HierarchicalSaliency(Choices(added=4)).id != HierarchicalSaliency().id
"""
    saliency("-c", program, program=[sys.executable], **options)


def test_kernels_are_cached_with_a_read_only_install_and_home(package, tmp_path):
    # Permissions do not bind root, but nobody can make a folder where a file is.
    for marker in package.rglob("__init__.py"):
        marker.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "tmp").mkdir()
    env = {"PYTHONPATH": tmp_path, "TMPDIR": tmp_path / "tmp", "NUMBA_CACHE_DIR": ""}
    env |= {"HOME": tmp_path / "home", "XDG_CACHE_HOME": tmp_path / "home"}
    options = {"cwd": tmp_path, "env": {name: str(value) for name, value in env.items()}}
    run = saliency(*PREDICT, "hs", "--out", "by-hs", **options)
    assert "3 already done" in run.stdout + run.stderr

    cache = tmp_path / f"tmp/saliency-numba-{os.getuid()}"
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    program = """
import numpy as np
from saliency_core.features.contrasts import chi_squared
print(*chi_squared(np.eye(2, dtype=np.float32), np.array([0]), np.array([1])))
"""
    for mode, cached in ((0o777, False), (0o700, True)):  # What others can write is not trusted.
        cache.chmod(mode)
        assert saliency("-c", program, program=[sys.executable], **options).stdout == "1.0\n"
        assert bool(list((tmp_path / "tmp").rglob("*.nbi"))) == cached
