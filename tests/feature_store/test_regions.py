"""A photo's regions as a table."""

import re
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from corpora import InProcess
from saliency_core import load_model
from saliency_core.errors import UsageError
from saliency_core.feature_store import read_regions
from saliency_core.recipes.recipe import load_recipe
from saliency_flows.extract import extract
from services import TESTS

RELEASED = TESTS / "released" / "format-1"
PHOTO = RELEASED / "inputs/train/images/coffee-0.jpg"
RECIPE = load_recipe(RELEASED / "recipe.toml")


def test_the_table_of_a_released_store_says_what_the_pixels_do(tmp_path):
    store = shutil.copytree(RELEASED / "store", tmp_path / "store")
    before = sorted(store.rglob("*"))
    table = read_regions(store, PHOTO)
    assert sorted(store.rglob("*")) == before
    run = extract(PHOTO.parents[1], store, recipe=RECIPE, cluster=InProcess(device="cpu"))
    assert run.features.regions(PHOTO.name) == table == read_regions(store, PHOTO.read_bytes())

    leaves = run.features.read(PHOTO.name)["photo/leaves"]
    pixels = cv2.resize(np.array(Image.open(PHOTO)), leaves.shape[::-1], None, 0, 0, cv2.INTER_AREA)
    lightness = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)[..., 0] / 255
    *rows, root = table.to_pylist()
    assert (root["parent"], root["pixels"], root["property/area"]) == (None, leaves.size, 1)
    assert [row["region"] for row in rows if row["is_leaf"]] == np.unique(leaves).tolist()
    for row in rows[: leaves.max() + 1]:
        y, x = np.nonzero(leaves == row["region"])
        assert row["pixels"] == len(x)
        assert row["property/x"] == pytest.approx((x.mean() + 0.5) / leaves.shape[1])
        assert row["extra/lab_l"] == pytest.approx(lightness[y, x].mean(), abs=0.02)
    children = [row["pixels"] for row in rows if row["parent"] == root["region"]]
    assert (len(children), sum(children)) == (2, leaves.size)


def test_an_unknown_photo_and_an_unclear_recipe_are_named(tmp_path):
    store = shutil.copytree(RELEASED / "store", tmp_path / "store")
    with pytest.raises(UsageError, match=r"cat\.jpg has no such features"):
        read_regions(store, RELEASED / "inputs/nightly/cat.jpg")
    with pytest.raises(UsageError, match="not a feature store"):
        read_regions(tmp_path, PHOTO)
    coarse = RECIPE.changed(regions={"leaves": 3})
    extract(PHOTO.parents[1], store, recipe=coarse, cluster=InProcess(device="cpu"))
    with pytest.raises(UsageError, match="several recipes"):
        read_regions(store, PHOTO)
    assert [len(read_regions(store, PHOTO, each)) for each in (coarse, RECIPE)] == [5, 31]


def test_the_docs_name_every_feature():
    named = set(re.findall(r"`([\w/]+)`", (TESTS.parent / "docs/features.md").read_text()))
    for column in load_model("default").columns:
        kind, _, name = column.partition("/")
        assert (name if kind in ("local", "border") else column) in named
