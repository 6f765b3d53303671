"""What an experiment decides: when to train, which model is current, and what to refuse."""

import json
import shutil

import pytest
from PIL import Image, ImageOps

from corpora import InProcess, numbered, put, rows
from saliency_core import load_model
from saliency_core.errors import UsageError
from saliency_flows.experiment import experiment
from saliency_flows.steps import promotion
from saliency_flows.steps.experiment_settings import load_experiment
from services import TESTS
from support import copy_pairs

PLAN = """
out = "out"
train = { dataset = "train", validation = "val", recipe = "tiny.toml" }
test = { sod = "sod" }
predict = { images = "photos" }
"""


@pytest.fixture
def folder(tmp_path):
    for name, count, place in (
        ("duts-train", 8, "train"),
        ("duts-val", 2, "val"),
        ("sod", 2, "sod"),
    ):
        copy_pairs(name, count, tmp_path / place)
    put(tmp_path / "photos", numbered(2))
    shutil.copy(TESTS / "tiny.toml", tmp_path)
    (tmp_path / "plan.toml").write_text(PLAN)
    return tmp_path


def run(folder):
    return experiment(load_experiment(folder / "plan.toml"), cluster=InProcess())


def current(folder):
    return load_model(folder / "out/models/current").id


def test_only_changed_training_data_trains_and_a_worse_model_is_not_current(folder, capsys):
    first = run(folder)
    shipped = load_model("default").id
    assert current(folder) == shipped != first.model_id
    assert {row["model"] for row in rows(folder / "out").values()} == {shipped}
    assert first.evaluations[0].method == first.model_id

    mask = min((folder / "train/masks").iterdir())
    mask.touch()
    capsys.readouterr()
    again = run(folder)
    assert "Training on" not in capsys.readouterr().err
    assert again.evaluations[0].figures == first.evaluations[0].figures
    assert again.prediction.computed == 0

    ImageOps.mirror(Image.open(mask)).save(mask)
    second = run(folder)
    assert "0 computed, 10 already done" in capsys.readouterr().err
    assert second.model_id != first.model_id
    for each in (first, second):
        kept = folder / "out/models" / each.model_id / "test/sod/metrics.json"
        assert json.loads(kept.read_text())["mae"] == each.evaluations[0].figures["mae"]


def test_a_model_that_beats_the_incumbent_on_validation_becomes_current(folder, monkeypatch):
    # Here the background is what users want, which the shipped model does not know.
    for mask in (*folder.glob("train/masks/*"), *folder.glob("val/masks/*")):
        ImageOps.invert(Image.open(mask).convert("L")).save(mask)
    with pytest.raises(UsageError, match=r"train/masks.*look inverted.*unusual_masks = true"):
        run(folder)
    assert not (folder / "out/store").exists()
    (folder / "plan.toml").write_text(PLAN.replace("recipe =", "unusual_masks = true, recipe ="))
    winner = run(folder).model_id
    assert current(folder) == winner

    for mask in folder.glob("train/masks/*"):
        ImageOps.invert(Image.open(mask)).save(mask)
    scored, score_model = [], promotion.score_model

    def watched(model, pairs, **options):
        scored.append((model, [pair.image.url for pair in pairs]))
        return score_model(model, pairs, **options)

    monkeypatch.setattr(promotion, "score_model", watched)
    assert run(folder).model_id != winner == current(folder)
    validation = sorted(map(str, folder.glob("val/images/*")))
    assert scored == [(str(folder / "out/models" / winner), validation)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('out = "out"', r"needs a \[train\]"),
        ('out = "out"\n[predict]\nimage = "photos"', "did you mean images"),
        ('out = "out"\n[predict]\nimages = "absent"', "no file or folder"),
        ('out = "out"\n[test]\n"../up" = "photos"', "cannot be the name of a folder"),
        ('out = "out"\n[test]\nsod = "photos"', "no photos with masks"),
        ('out = "out"\nmodel = "absent"\n[predict]\nimages = "photos"', "no model at"),
    ],
)
def test_a_mistake_is_named_before_any_work(tmp_path, text, message):
    put(tmp_path, {"photos/a.jpg": numbered(1)["000.jpg"], "plan.toml": text.encode()})
    with pytest.raises(UsageError, match=message):
        run(tmp_path)
    assert not (tmp_path / "out").exists()


def test_the_examples_are_valid(tmp_path):
    shutil.copytree(TESTS.parent / "examples", tmp_path / "examples")
    for name in ("duts-train", "duts-val", "sod", "ecssd"):
        copy_pairs(name, 1, tmp_path / "data" / name)
    put(tmp_path / "data/photos", numbered(1))
    plan = load_experiment(tmp_path / "examples/train-and-test.toml")
    assert list(plan.tests) == ["sod", "ecssd"]
    put(plan.out, {"models/current": b'{"format_version": 1, "model": "default"}'})
    assert load_experiment(tmp_path / "examples/nightly.toml").model == "default"
