"""Training on real photos, from the command and from the stage."""

import re

import numpy as np
import pytest
from PIL import Image, ImageOps

from corpora import InProcess
from packed import as_coco, as_parquet, as_tars
from saliency_core import load_model
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.pairs import Pair, find_pairs
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import load_recipe
from saliency_flows.extract import extract
from saliency_flows.steps import training_set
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
    assert f"The model is in {tmp_path / 'model'}" in after
    counts = load_model(tmp_path / "model").trained_on
    assert counts["training"]["photos"] == 13
    assert "By cross-validation over all 13" in after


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


def test_datasets_in_every_form_train_the_same_model_as_loose_files(tmp_path):
    loose = [
        copy_pairs(name, 4, tmp_path / "loose" / name)
        for name in ("duts-train", "duts-val", "people")
    ]
    forms = as_tars, as_parquet, as_coco
    packed = [
        form(each, tmp_path / "packed" / each.name) for form, each in zip(forms, loose, strict=True)
    ]
    store, recipe = tmp_path / "store", TESTS / "tiny.toml"
    options = "--recipe", recipe, "--store", store, "--device=cpu", "--no-compare"
    saliency("train", *packed, *options, "--out", tmp_path / "a")
    cluster = InProcess(device="cpu")
    model = load_model(tmp_path / "a")
    assert (
        model.id
        == train(loose, tmp_path / "b", recipe=recipe, store=store, cluster=cluster).model_id
    )
    assert model.trained_on["training"]["photos"] == 12
    assert (
        load_model(tmp_path / "b").trained_on["training"]["dataset"]
        == "duts-train, duts-val, people"
    )
    for dataset in packed:
        run = extract(dataset, store, recipe=recipe, cluster=cluster)
        assert (run.computed, run.reused) == (0, 4)


def test_every_photo_trains_unless_the_recipe_sets_a_limit(tmp_path, monkeypatch):
    pairs = [Pair(str(n), *[Entry(str(n), str(n), 1, "1")] * 2) for n in range(3500)]
    monkeypatch.setattr(training_set, "check_pair", lambda _: None)
    for limit, count in ((None, 3500), (3000, 3000)):
        recipe = load_recipe().changed(training={"max_photos": limit}) if limit else load_recipe()
        roles = training_set.TrainingSet.choose(pairs, None, recipe).roles
        assert [len(each) for each in roles.values()] == [count - 300, 300]


def test_only_training_adds_tokens_to_a_store_that_has_them_for_some(dataset, tmp_path, capsys):
    recipe = TINY.changed(token_score={"min_steps": 2})
    store, limited = tmp_path / "store", recipe.changed(training={"max_photos": 10})
    common = {"store": store, "cluster": InProcess()}
    extract(dataset, recipe=limited, **common)
    said = float(re.search(r"will take about ([\d.]+) MB", capsys.readouterr().err)[1])
    taken = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    assert said == pytest.approx(taken / 1e6, rel=0.25)
    assert extract(dataset, recipe=recipe, **common).computed == 0
    for each, computed, photos in ((limited, 0, 10), (recipe, 6, 16)):
        summary = train(dataset, tmp_path / "model", recipe=each, **common)
        assert f": {computed} computed" in capsys.readouterr().err
        assert summary.photos == photos
        assert load_model(tmp_path / "model").recipe.training == each.training
