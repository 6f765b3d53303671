"""Training on real photos, from the command and from the stage."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from corpora import InProcess
from saliency_core import load_model
from saliency_core.inputs.pairs import find_pairs
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import load_recipe
from saliency_flows.steps.scoring import score_model
from saliency_flows.train import train
from services import TESTS, saliency
from support import copy_pairs, shared

TINY = load_recipe(TESTS / "tiny.toml")


@pytest.fixture
def dataset(tmp_path):
    return copy_pairs("duts-train", 16, tmp_path / "dataset")


def test_the_command_names_bad_pairs_and_compares_with_the_shipped_model(dataset, tmp_path):
    photos, masks = (sorted((dataset / kind).iterdir()) for kind in ("images", "masks"))
    masks[0].unlink()
    Image.new("L", (9, 9)).save(masks[1])
    photos[2].write_bytes(photos[2].read_bytes()[:3000])
    arguments = dataset, "--out", tmp_path / "model", "--recipe", TESTS / "tiny.toml"
    command = saliency("train", *arguments, status=3)
    command.assert_nothing_left()
    before, _, after = command.stderr.partition("Extracting on")
    assert f"Photos without a mask: 1\n  {photos[0].name}" in before
    assert f"{masks[1].stem}: Mask of another size" in before
    assert f"{photos[2].stem}: Truncated" in after
    assert "this model" in after
    assert "shipped model" in after
    counts = load_model(tmp_path / "model").trained_on
    assert counts["training"]["photos"] + counts["validation"]["photos"] == 13


def test_other_settings_and_masks_extract_nothing_again(dataset, tmp_path, monkeypatch):
    def trained(recipe):
        out, store = tmp_path / "model", tmp_path / "store"
        return train(dataset, out, cluster=InProcess(), recipe=recipe, store=store).model_id

    first = trained(TINY)
    monkeypatch.setattr(Extractor, "prepare", lambda *_: pytest.fail("It extracted again."))
    assert trained(TINY) == first
    trained(TINY.changed(hierarchy={"kind": 1, "beta": 2}, training={"max_rows": 1000}))
    assert load_model(tmp_path / "model").forest.fits(3 * len(load_model("default").columns))
    for mask in sorted((dataset / "masks").iterdir())[:3]:
        ImageOps.mirror(Image.open(mask)).save(mask)
    assert trained(TINY) != first


def test_a_cnn_can_be_the_backbone(dataset, tmp_path):
    recipe = TINY.changed(backbone={"name": "resnet18.a1_in1k"})
    train(dataset, tmp_path / "model", cluster=InProcess(), recipe=recipe)
    pair = find_pairs(dataset).pairs[3]
    found, mask = load_model(tmp_path / "model").predict(pair.image.url), Image.open(pair.mask.url)
    inside = np.asarray(mask.convert("L")) > 128
    assert found[inside].mean() > found[~inside].mean() + 0.3


def test_contrasts_carry_what_properties_alone_do_not(tmp_path):
    recipe = load_recipe("contrasts").changed(
        backbone={"size": 168},
        regions={"leaves": 60, "pixels": 30_000},
        regressor={"trees": 120},
        training={"extra_views": False},
    )
    pairs, tests = (find_pairs(shared(name)).pairs for name in ("duts-train", "duts-val"))

    def max_f(recipe):
        out, store = tmp_path / "model", tmp_path / "store"
        train(pairs[:80], out, cluster=InProcess(), recipe=recipe, store=store)
        return score_model(out, tests[:40], cluster=InProcess())["max_f"]

    without = recipe.changed(hierarchy={"leave_out": ["local/*", "border/*"]})
    assert max_f(without) < 0.9 < max_f(recipe)
