import json
import subprocess
import sys
from pathlib import Path

import pytest

from saliency_core.errors import UsageError
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import built_in_recipes, load_recipe


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "recipe.toml").write_bytes(text.encode(encoding))
    return tmp_path / "recipe.toml"


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_carry_their_own_names(name):
    assert load_recipe(name).name == name


def test_the_first_releases_recipes_can_still_be_told():
    released = Path(__file__).parents[1] / "released/format-1"
    stored = json.loads((released / "model/model.json").read_text())["recipe"]
    recipe = load_recipe(released / "recipe.toml", as_first_released=True)
    assert recipe.changed(backbone=stored["backbone"]).identity() == stored


def test_a_file_changes_its_base_and_loses_its_name(tmp_path):
    text = 'base = "harf1-paper"\r\n[hierarchy]\r\nbeta = 3\r\n'
    recipe = load_recipe(written(tmp_path, text, "utf-8-sig"))
    assert recipe == load_recipe("harf1-paper").changed(name="custom", hierarchy={"beta": 3})
    assert (recipe.hierarchy.kind, recipe.regions.contours) == (1, "gpb")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[regressor]\ntres = 5", "regressor.tres; did you mean trees"),
        ("[hierarchy]\nbeta = -1", "hierarchy.beta"),
        ("[regressor]\nlearning_rate = nan", "regressor.learning_rate"),
        ('name = "../up"', "name"),
        ('base = "harf"', "base must be one of"),
        ('[backbone]\npooling = "crops"', "token_score needs"),
        ("[regions", "is not TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        load_recipe(written(tmp_path, text))


def test_only_settings_that_change_features_change_the_store():
    def digest(**changes):
        return Extractor(load_recipe().changed(**changes), "cpu").digest

    assert digest() == digest(
        hierarchy={"beta": 2}, regressor={"trees": 9}, token_score={"enabled": False}
    )
    others = [
        {"regions": {"leaves": 99}},
        {"backbone": {"size": 224}},
        {"backbone": {"revision": "0" * 40}},
    ]
    assert len({digest(), *(digest(**changes) for changes in others)}) == 4


def test_the_store_tells_precisions_apart_without_pytorch():
    program = """
import os, sys
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import load_recipe
for os.environ["SALIENCY_FLOAT32"] in "01":
    print(*(Extractor(load_recipe(), device).digest for device in ("cpu", "cuda")))
assert "torch" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    int8, float16, float32, float32_on_gpu = printed.split()
    assert len({int8, float16, float32}) == 3
    assert float32 == float32_on_gpu
