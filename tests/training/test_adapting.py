"""`train --from`, and what `train` says at its end."""

import re

import numpy as np
import pytest
from PIL import Image, ImageOps

from corpora import InProcess
from saliency_core import load_model
from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import find_pairs
from saliency_core.metrics.evidence import Evidence
from saliency_core.recipes.recipe import load_recipe
from saliency_flows.steps.scoring import score_model
from saliency_flows.steps.training_summary import Rival, TrainSummary
from saliency_flows.train import train
from services import TESTS, saliency
from support import copy_pairs

TINY = load_recipe(TESTS / "tiny.toml")
QUICK = "[backbone]\nsize = 112\n[adaptation]\nmin_steps = 30\nlearning_rate = 0.003\nshare = 1\n"


def inverted(dataset):
    """Masks of the background, which no model has learned to mark."""
    for path in (dataset / "masks").iterdir():
        ImageOps.invert(Image.open(path).convert("L")).save(path)
    return dataset


def test_the_shipped_model_learns_new_masks_and_the_command_says_to_prefer_it(tmp_path):
    dataset = inverted(copy_pairs("duts-train", 8, tmp_path / "set"))
    held_out = inverted(copy_pairs("duts-val", 10, tmp_path / "val"))
    (tmp_path / "quick.toml").write_text(QUICK)
    options = "--recipe", tmp_path / "quick.toml", "--val", held_out, "--unusual-masks"
    said = saliency("train", dataset, "--from=default", *options, "--out", tmp_path / "a b").stderr
    ours, shipped = (
        float(re.search(rf"{name} model .* ([\d.]+)\n", said)[1]) for name in ("this", "shipped")
    )
    assert shipped < 0.1 < 0.6 < ours
    assert f"The model is in {tmp_path / 'a b'}\nPrefer it" in said
    assert f"--model '{tmp_path / 'a b'}'" in said
    model, start = load_model(tmp_path / "a b"), load_model("default")
    assert model.id.startswith("adapted-")
    assert model.trained_on["from"] == start.id
    assert model.recipe.training.max_photos is None


def test_a_users_model_moves_by_its_share_and_gains_tiles(tmp_path):
    dataset, start = copy_pairs("duts-train", 7, tmp_path / "set"), tmp_path / "start"
    recipe = TINY.changed(name="default", token_score={"min_steps": 3}, looks={"tiles": False})
    assert train(dataset, start, recipe=recipe, cluster=InProcess()).model_id.startswith("custom-")
    before = load_model(start).head_arrays["spread.weight"]

    def adapted(model, out, share):
        (tmp_path / "r.toml").write_text(f"adaptation = {{ min_steps = 3, share = {share} }}")
        settings = {"from_model": model, "recipe": tmp_path / "r.toml", "store": tmp_path / "store"}
        summary = train(dataset, out, **settings, compare=True, cluster=InProcess())
        return load_model(out), summary

    whole, part = (adapted(start, tmp_path / str(x), x)[0] for x in (1, 0.25))
    moved = whole.head_arrays["spread.weight"] - before
    assert np.abs(moved).max() > 1e-4
    np.testing.assert_allclose(part.head_arrays["spread.weight"] - before, moved / 4, atol=1e-7)
    again, summary = adapted(tmp_path / "1", tmp_path / "1", 1)
    assert whole.recipe.looks.tiles
    assert again.recipe.looks == whole.recipe.looks
    assert summary.rival.metrics != summary.metrics  # although it took the rival's place


def test_a_model_without_a_head_gets_more_trees(tmp_path):
    recipe = TINY.changed(token_score={"enabled": False}, regressor={"trees": 15})
    dataset, start, out = (
        copy_pairs("duts-train", 16, tmp_path / "set"),
        tmp_path / "a",
        tmp_path / "b",
    )
    common = {"store": tmp_path / "store", "unusual_masks": True, "cluster": InProcess()}
    train(dataset, start, recipe=recipe, **common)
    train(inverted(dataset), out, from_model=start, **common)
    pairs = find_pairs(dataset).pairs[:5]
    before, after = (score_model(x, pairs, cluster=InProcess())["mae"] for x in (start, out))
    assert after < before - 0.1
    old, new = (load_model(x).forest for x in (start, out))
    assert np.array_equal(new.number[: len(old.number)], old.number)


@pytest.mark.parametrize(
    ("model", "recipe", "message"),
    [
        ("hs", "default", "cannot be adapted"),
        ("nowhere", "default", "There is no model"),
        ("default", TESTS / "tiny.toml", r"\[regions\] differs"),
    ],
)
def test_what_cannot_be_adapted_is_refused_first(tmp_path, model, recipe, message):
    with pytest.raises(UsageError, match=message):
        train(tmp_path, tmp_path / "out", from_model=model, recipe=recipe, cluster=InProcess())


@pytest.mark.parametrize(
    ("evidence", "advice"),
    [
        (Evidence(30, 0.8, 0.9, -0.2, -0.01), r"Prefer the shipped model\.$"),
        (Evidence(30, 0.91, 0.9, -0.01, 0.03), "Prefer the shipped model, unless"),
        (Evidence(3, 0.95, 0.9, 0.01, 0.09), "It leads on these few.* saliency test"),
        (Evidence(3, 0.85, 0.9, -0.09, -0.01), "Prefer the shipped model, unless"),
    ],
)
def test_without_evidence_the_new_model_is_not_preferred(evidence, advice):
    figures = dict.fromkeys(("max_f", "mae", "s_measure", "iou"), 0.5)
    summary = TrainSummary("id", "out", 9, [], figures, Rival("default", figures, evidence), [])
    assert re.match(advice, summary.describe().splitlines()[-1])
