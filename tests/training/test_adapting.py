"""`train --from`, and what `train` says at its end."""

import re
import shutil

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image, ImageOps

from corpora import InProcess
from saliency_core import load_model
from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import find_pairs
from saliency_core.metrics.evidence import Evidence
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training import adapting, choosing, token_head
from saliency_flows.steps import training_set
from saliency_flows.steps.scoring import score_model
from saliency_flows.steps.training_summary import Rival, TrainSummary
from saliency_flows.train import train
from services import TESTS, saliency
from support import copy_pairs, shared

TINY = load_recipe(TESTS / "tiny.toml")
QUICK = "backbone.size = 112\nlooks.tiles = false\nadaptation = {{ epochs = 0, min_steps = {} }}"


def inverted(dataset):
    """Masks of the background, which no model has learned to mark."""
    for path in (dataset / "masks").iterdir():
        ImageOps.invert(Image.open(path).convert("L")).save(path)
    return dataset


def quick(folder, steps):
    (folder / "quick.toml").write_text(QUICK.format(steps))
    return folder / "quick.toml"


def adapted(dataset, out, steps, start="fast", **options):
    common = {"recipe": quick(out.parent, steps), "store": out.parent / "store"}
    return train(dataset, out, from_model=start, **common, **options, cluster=InProcess())


def test_the_command_learns_another_subject_and_its_absence_and_foretells_the_test(tmp_path):
    dataset, out = copy_pairs("tops/train", 12, tmp_path / "set"), tmp_path / "a b"
    others = find_pairs(shared("flowers")).pairs
    for pair, name in zip(others, ("<b>none", "none", "nothing"), strict=False):
        shutil.copy(pair.image.url, dataset / "images" / f"{name}.jpg")
        Image.new("L", (256, 256)).save(dataset / "masks" / f"{name}.png")
    options = "--from=fast", "--recipe", quick(tmp_path, 70), "--out", out
    said = saliency("train", dataset, *options).stderr
    assert "on 15 photos. By cross-validation over all 15:" in said
    assert "It chose a new head" in said
    assert "It marks nothing in 3 of the 3 photos with empty masks" in said
    assert "More masks are likely to help" in said
    assert f"The model is in {out}\nPrefer it" in said
    assert f"--model '{out}'" in said

    model, tests = load_model(out), find_pairs(shared("tops/test")).pairs[:10]
    assert model.id.startswith("adapted-")
    assert model.trained_on["from"] == load_model("fast").id
    assert not model.recipe.looks.tiles
    tested = score_model(out, tests, cluster=InProcess())["iou"]
    foretold = float(re.search(r"this model .* ([\d.]+)\n", said)[1]) * 15 / 12  # less the empty
    assert tested > 0.65
    assert foretold == pytest.approx(tested, abs=0.12)
    assert all(model.predict(pair.image.url).max() < 0.5 for pair in others[100::50])

    page = BeautifulSoup((out / "training.html").read_text(), "html.parser")
    assert "<b>none" in [heading.text for heading in page.select("section h3")]
    assert not page.select("b")
    captions = [each.text.partition(":")[0] for each in page.select("figcaption")]
    assert captions == ["Old", "New", "Truth"] * 15


def test_the_same_subject_keeps_the_starting_model_and_its_photos_never_judge_again(tmp_path):
    first = adapted(copy_pairs("people", 5, tmp_path / "few"), tmp_path / "first", 4)
    assert "It chose to keep the starting model" in first.describe()
    kept, old = (load_model(x).forest.number for x in (tmp_path / "first", "fast"))
    assert np.array_equal(kept, old)
    more = copy_pairs("people", 9, tmp_path / "more")
    second = adapted(more, tmp_path / "second", 2, tmp_path / "first")
    assert second.photos == 9
    known = {pair.name for pair in first.validation}
    assert {x.name for x in second.validation} == {x.name for x in find_pairs(more).pairs} - known


def test_an_adaptation_that_is_stopped_goes_on_to_the_same_model(tmp_path, monkeypatch):
    dataset, step, steps = copy_pairs("bags/train", 5, tmp_path / "set"), token_head._step, []

    def counted(*arguments):
        steps.append(1)
        if len(steps) == stop_at:
            raise InterruptedError
        step(*arguments)

    monkeypatch.setattr(token_head, "_step", counted)
    monkeypatch.setattr(token_head, "_SAVE_SECONDS", 0)
    stop_at = 0
    whole = adapted(dataset, tmp_path / "whole", 4)
    total, stop_at = len(steps), len(steps) + 10
    with pytest.raises(InterruptedError):
        adapted(dataset, tmp_path / "stopped", 4)
    resumed = adapted(dataset, tmp_path / "stopped", 4)
    assert len(steps) == 2 * total + 1
    assert (resumed.model_id, resumed.metrics) == (whole.model_id, whole.metrics)


@pytest.mark.parametrize(
    ("name", "heads"), [("people", ["head"]), ("bags/train", ["head", "new-head"])]
)
def test_a_large_dataset_trains_each_way_once_at_most(tmp_path, monkeypatch, name, heads):
    for module in (adapting, training_set):
        monkeypatch.setattr(module, "MOST_CROSS_VALIDATED", 3)
    trained, state = [], token_head.Checkpoint.save
    monkeypatch.setattr(
        token_head.Checkpoint, "save", lambda *given: (trained.append(given[1]), state(*given))
    )
    summary = adapted(copy_pairs(name, 7, tmp_path / "set"), tmp_path / "model", 2)
    assert trained == heads
    assert summary.photos + len(summary.validation) == 7


def test_less_is_kept_only_for_a_gain_that_is_neither_tiny_nor_luck():
    old = np.array([0.9, 0.8, 0.7, 0.85, 0.6, 0.75])
    luck = np.array([0.3, -0.2, 0.2, -0.2, 0.1, -0.1])
    for gain, best, still_open in (
        (0.005, "old", ["old"]),
        (luck, "old", ["old", "new"]),
        (0.1 + luck / 10, "new", ["new"]),
        (-0.1 + luck / 10, "old", ["old"]),
    ):
        scores = {"old": old, "new": old + gain}
        assert (choosing.best(scores), choosing.still_open(scores)) == (best, still_open)
    assert choosing.still_open({"old": old[:2], "new": old[:2] + 0.1}) == ["old", "new"]


def test_a_users_model_moves_by_its_share_and_gains_tiles(tmp_path):
    dataset, start = copy_pairs("duts-train", 7, tmp_path / "set"), tmp_path / "start"
    recipe = TINY.changed(name="default", token_score={"min_steps": 3}, looks={"tiles": False})
    assert train(dataset, start, recipe=recipe, cluster=InProcess()).model_id.startswith("custom-")
    before = load_model(start).head_arrays["spread.weight"]

    def moved_by(model, out, share):
        (tmp_path / "r.toml").write_text(f"adaptation = {{ min_steps = 3, share = {share} }}")
        settings = {"from_model": model, "recipe": tmp_path / "r.toml", "store": tmp_path / "store"}
        summary = train(dataset, out, **settings, compare=True, cluster=InProcess())
        return load_model(out), summary

    whole, part = (moved_by(start, tmp_path / str(x), x)[0] for x in (1, 0.25))
    moved = whole.head_arrays["spread.weight"] - before
    assert np.abs(moved).max() > 1e-4
    np.testing.assert_allclose(part.head_arrays["spread.weight"] - before, moved / 4, atol=1e-7)
    again, summary = moved_by(tmp_path / "1", tmp_path / "1", 1)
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
        (
            Evidence(3, 0.95, 0.9, 0.01, 0.09),
            "These are too few photos to advise from.* saliency test",
        ),
        (Evidence(3, 0.85, 0.9, -0.09, -0.01), "These are too few photos to advise from"),
    ],
)
def test_without_evidence_the_new_model_is_not_preferred(evidence, advice):
    figures = dict.fromkeys(("max_f", "mae", "s_measure", "iou"), 0.5)
    summary = TrainSummary("id", "out", 9, [], figures, Rival("default", figures, evidence), [])
    assert re.match(advice, summary.describe().splitlines()[-1])
