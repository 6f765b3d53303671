"""Weights with a zeroed tail, as a broken copy leaves them, would load without an error."""

import hashlib
import os
from pathlib import Path

import pytest

from corpora import photo
from saliency_core.errors import UsageError
from saliency_core.features.weights import fetch_weights, locate_weights, pinned
from saliency_core.recipes.recipe import load_recipe
from services import saliency

DEFAULT = pinned(load_recipe().backbone)
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def zero_tail(path):
    with Path(path).open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(bytes(100))


def cached(cache, name, revision, content):
    """A file as Hugging Face's client caches it. Returns the file, and the link to it."""
    blob = cache / f"models--timm--{name}/blobs/{hashlib.sha256(content).hexdigest()}"
    link = blob.parents[1] / f"snapshots/{revision}/model.safetensors"
    for path in (blob, link):
        path.parent.mkdir(parents=True)
    blob.write_bytes(content)
    link.symlink_to(blob)
    return blob, link


def test_predict_refuses_damaged_weights_until_they_are_fetched_again(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(photo(0))
    path = fetch_weights(DEFAULT, tmp_path / "weights")
    next(Path(path).parent.glob("*.txt")).unlink()  # The first release wrote no checksum.
    zero_tail(path)
    env = {"SALIENCY_WEIGHTS": str(tmp_path / "weights")}
    no_graphs = env | {"SALIENCY_CACHE": str(tmp_path / "cache")}
    said = saliency("predict", "cat.jpg", "--out=out", env=no_graphs, cwd=tmp_path, status=2).stderr
    assert f"{path} is damaged: copy it again with `saliency fetch`" in said
    assert not list(tmp_path.glob("out/maps/*"))
    saliency("fetch", "default", "--to", tmp_path / "weights", env=env)
    assert Path(path).read_bytes() == locate_weights(DEFAULT).read_bytes()


def test_fetch_does_not_copy_a_damaged_cache(tmp_path):
    content = locate_weights(DEFAULT).read_bytes()
    blob, link = cached(tmp_path, DEFAULT.name, DEFAULT.revision, content)
    zero_tail(blob.replace(link))  # A copy of the cache that has lost its links.
    env = OFFLINE | {"HF_HUB_CACHE": str(tmp_path)}
    said = saliency("fetch", "default", "--to", tmp_path / "out", env=env, status=2).stderr
    assert f"{link} is damaged: delete it" in said
    assert not (tmp_path / "out").exists()


def test_any_other_backbone_is_checked_in_the_cache_and_once_fetched(tmp_path, monkeypatch):
    blob, _ = cached(tmp_path, "other", "a" * 40, b"weights" * 99)
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(f'base = "harf2-paper"\n[backbone]\nname = "other"\nrevision = "{"a" * 40}"')
    fetch = ("fetch", recipe, "--to", tmp_path / "out")
    env = OFFLINE | {"HF_HUB_CACHE": str(tmp_path)}
    saliency(*fetch, env=env)
    zero_tail(blob)
    assert f"{blob} is damaged" in saliency(*fetch, env=env, status=2).stderr

    monkeypatch.setenv("SALIENCY_WEIGHTS", str(tmp_path / "out"))
    zero_tail(locate_weights(load_recipe(recipe).backbone))
    with pytest.raises(UsageError, match="is damaged"):
        locate_weights(load_recipe(recipe).backbone)


def test_a_fetched_copy_of_a_users_file_is_checked(tmp_path, monkeypatch):
    (mine := tmp_path / "mine.pth").write_bytes(b"weights" * 99)
    backbone = pinned(load_recipe().changed(backbone={"file": str(mine)}).backbone)
    copy = fetch_weights(backbone, tmp_path / "out")
    mine.unlink()
    monkeypatch.setenv("SALIENCY_WEIGHTS", str(tmp_path / "out"))
    assert str(locate_weights(backbone)) == copy
    zero_tail(copy)
    with pytest.raises(UsageError, match="is damaged"):
        locate_weights(backbone)


def test_a_damaged_download_of_alexnet_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "hub/checkpoints/alexnet-owt-7be5be79.pth").parent.mkdir(parents=True)
    path.write_bytes(bytes(100))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(UsageError, match="is damaged: delete it"):
        locate_weights(load_recipe("harf2-paper").backbone)
