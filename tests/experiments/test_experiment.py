"""What an experiment decides: when to train, which model is current, and what to refuse."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from bs4 import BeautifulSoup
from PIL import Image, ImageOps

from corpora import InProcess, numbered, put, rows, tar_of
from saliency_core import load_model
from saliency_core.errors import UsageError
from saliency_core.inputs.pairs import find_pairs
from saliency_core.io.lease import Lease
from saliency_core.ledger.publishing import sealed_fingerprint
from saliency_flows.experiment import experiment
from saliency_flows.steps import promotion
from saliency_flows.steps.done import DoneSteps
from saliency_flows.steps.experiment_settings import load_experiment
from saliency_flows.steps.retraining import check_for_leaks
from saliency_flows.steps.scoring import score_model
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


def history(folder):
    return pq.read_table(folder / "out/history.parquet").to_pylist()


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
    for row, each, trained in zip(history(folder), (first, again, second), (1, 0, 1), strict=True):
        (tested,) = each.evaluations
        assert (row["model"], row["trained"], row["dataset_pairs"]) == (each.model_id, trained, 8)
        assert (row["mae"], row["test_set"]) == (tested.figures["mae"], "sod")
        assert (row["mae_low"], row["mae_high"]) == tested.intervals["mae"]
    page = (folder / "out/report.html").read_text()
    assert page.count('alt="MAE by run"') == page.count("Worst photos") == 1


def test_a_model_that_beats_the_incumbent_on_validation_becomes_current(folder, monkeypatch):
    # Here the background is what users want, which the shipped model does not know.
    for mask in (*folder.glob("train/masks/*"), *folder.glob("val/masks/*")):
        ImageOps.invert(Image.open(mask).convert("L")).save(mask)
    with pytest.raises(UsageError, match=r"train/masks.*look inverted.*unusual_masks = true"):
        run(folder)
    assert not (folder / "out/store").exists()
    (folder / "plan.toml").write_text(PLAN.replace("recipe =", "unusual_masks = true, recipe ="))
    unproven = run(folder)
    assert "does not become current. On 2 validation photos" in unproven.notes[-1]
    assert "too few photos" in unproven.notes[-1]
    assert current(folder) == load_model("default").id

    shutil.rmtree(folder / "val")
    for mask in copy_pairs("duts-val", 10, folder / "val").glob("masks/*"):
        ImageOps.invert(Image.open(mask).convert("L")).save(mask)
    winner = run(folder).model_id
    assert current(folder) == winner
    evidence = json.loads((folder / "out/models" / winner / "validation.json").read_text())
    low, high = evidence["difference_interval"]
    assert 0 < low < evidence["max_f"] - evidence["incumbent_max_f"] < high
    assert evidence["photos"] == 10

    for mask in folder.glob("train/masks/*"):
        ImageOps.invert(Image.open(mask)).save(mask)
    scored, model_totals = [], promotion.model_totals

    def watched(model, pairs, **options):
        scored.append((model, [pair.image.url for pair in pairs]))
        return model_totals(model, pairs, **options)

    monkeypatch.setattr(promotion, "model_totals", watched)
    assert run(folder).model_id != winner == current(folder)
    validation = sorted(map(str, folder.glob("val/images/*")))
    assert scored[1] == (str(folder / "out/models" / winner), validation)
    assert [row["promoted"] for row in history(folder)] == [False, True, False]


def test_an_experiment_adapts_a_model_and_again_only_when_that_changes(folder):
    (folder / "plan.toml").write_text(
        'out = "out"\n[train]\ndataset = "train"\nrecipe = "tiny.toml"'
    )
    start = run(folder).model_id
    (folder / "short.toml").write_text("[adaptation]\nmin_steps = 2")
    adapting = (
        'out = "out"\n[train]\ndataset = "train"\nrecipe = "short.toml"\nfrom = "out/models/{}"'
    )
    (folder / "plan.toml").write_text(adapting.format(start))
    adapted = run(folder).model_id
    assert start in str(load_model(folder / "out/models" / adapted).trained_on["from"])
    assert run(folder).model_id == adapted
    (folder / "plan.toml").write_text(adapting.format(adapted))
    assert run(folder).model_id != adapted
    assert [row["trained"] for row in history(folder)] == [True, True, False, True]
    assert "too few photos" in (folder / "out/report.html").read_text()
    (folder / "plan.toml").write_text(adapting.format("current"))
    with pytest.raises(UsageError, match="own current model"):
        run(folder)


def test_a_small_experiment_promotes_by_cross_validation_and_then_by_new_photos(tmp_path):
    copy_pairs("tops/train", 10, tmp_path / "train")
    (tmp_path / "quick.toml").write_text(
        "backbone.size = 112\nlooks.tiles = false\nadaptation = { epochs = 0, min_steps = 25 }"
    )
    (tmp_path / "plan.toml").write_text(
        'out = "out"\ntrain = { dataset = "train", recipe = "quick.toml", from = "fast" }'
    )
    first = run(tmp_path)
    assert "becomes current. On 10 validation photos" in first.notes[-1]
    model = tmp_path / "out/models" / first.model_id
    assert "By cross-validation over all 10" in (model / "training.html").read_text()
    pairs = find_pairs(tmp_path / "train").pairs
    assert history(tmp_path)[0]["validation_max_f"] < (
        score_model(model, pairs, cluster=InProcess())["max_f"] - 0.01
    )

    shutil.rmtree(tmp_path / "train")
    copy_pairs("tops/train", 21, tmp_path / "train")
    (tmp_path / "quick.toml").write_text(
        (tmp_path / "quick.toml").read_text().replace("min_steps = 25", "min_steps = 1, share = 1")
    )
    assert "does not become current. On 11 validation photos" in run(tmp_path).notes[-1]
    assert current(tmp_path) == first.model_id


def test_new_photos_are_set_against_earlier_ones_and_only_new_failures_fail_a_run(tmp_path):
    def night(photos, setting=""):
        put(tmp_path / "photos", photos)
        plan = f'{setting}\nout = "out"\npredict = {{ images = "photos" }}'
        (tmp_path / "plan.toml").write_text(plan)
        return run(tmp_path).fault

    good = numbered(5)
    assert not night({"0.jpg": good["000.jpg"], "1.jpg": good["001.jpg"], "a.jpg": b"bad"})
    assert "Every photo that this run tried has failed (1)" in night({"b.jpg": b"bad"})
    assert not night({})
    Image.new("RGB", (64, 48), "grey").save(tmp_path / "photos/blank.png")
    fault = night({"2.jpg": good["002.jpg"], "c.jpg": b"bad"}, "max_failed_share = 0.25")
    assert "1 of the 3 photos that this run tried have failed, which is more than 25%" in fault

    table, last = rows(tmp_path / "out"), history(tmp_path)[-1]
    assert [row["new_photos"] for row in history(tmp_path)] == [3, 1, 0, 3]
    assert (last["new_failed"], last["earlier_failed"], last["earlier_photos"]) == (1, 2, 4)
    assert (last["new_no_subject_share"], last["fault"]) == (0.5, fault)
    earlier = (table["0.jpg"]["confidence"] + table["1.jpg"]["confidence"]) / 2
    assert last["earlier_confidence"] == pytest.approx(earlier)
    page = BeautifulSoup((tmp_path / "out/report.html").read_text(), "html.parser")
    new, old = ([cell.text for cell in row] for row in page.select("#growth tbody tr"))
    assert (new[:3], new[4:]) == (["New in this run", "3", "50.0%"], ["1", "33.3%"])
    assert old[3] == f"{earlier:.3f}"

    # With the history in it, the report is still whole to `predict`.
    assert sealed_fingerprint(str(tmp_path / "out/report.html"))
    (tmp_path / "out/history.parquet").write_bytes(b"mine")
    with pytest.raises(UsageError, match="Move it away"):
        night({})


def test_a_test_set_in_a_tar_scores_like_its_loose_files(tmp_path):
    loose = copy_pairs("sod", 2, tmp_path / "sod")
    members = {}
    for photo in sorted(loose.glob("images/*")):
        members[photo.name] = photo.read_bytes()
        members[f"{photo.stem}.mask.png"] = (loose / f"masks/{photo.stem}.png").read_bytes()
    plan = b'out = "out"\nmodel = "hs"\ntest = { loose = "sod", packed = "sod.tar" }'
    put(tmp_path, {"sod.tar": tar_of(members), "plan.toml": plan})
    first, second = run(tmp_path).evaluations
    assert (second.images, second.figures) == (2, first.figures)


@pytest.mark.parametrize(("pairs", "held_out"), [(100, [0]), (101, range(10, 14))])
def test_a_dataset_is_cross_validated_or_holds_out_enough_to_judge_by(tmp_path, pairs, held_out):
    copy_pairs("duts-train", pairs, tmp_path / "train")
    text = b'out = "out"\ntrain = { dataset = "train", recipe = "few.toml" }'
    put(tmp_path, {"plan.toml": text, "few.toml": b"training = { validation_share = 0.02 }"})
    with Lease(tmp_path / "state") as lease:
        plan = load_experiment(tmp_path / "plan.toml")
        split = check_for_leaks(plan, DoneSteps(lease), InProcess())
    assert len(split.validation) in held_out
    assert sorted(split.training + split.validation) == plan.train.pairs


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
