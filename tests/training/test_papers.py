"""The papers' recipes and experiments, at a small size."""

import csv
import shutil
from importlib import import_module

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

from corpora import InProcess, rows
from saliency_core import load_model
from saliency_core.errors import PictureError, UsageError
from saliency_core.models.extraction import Extractor
from saliency_core.papers.claims import margin
from saliency_core.recipes.recipe import load_recipe
from saliency_core.reports.evaluation_files import read_evaluation
from saliency_flows.predict import predict
from saliency_flows.train import train
from services import saliency
from support import copy_pairs, shared

reproducing = import_module("saliency_flows.reproduce")

SMALL = """
base = "harf2-paper"
regions = { pixels = 6000, leaves = 12 }
backbone = { name = "resnet18.a1_in1k", size = 56 }
regressor = { trees = 10 }
"""


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL)
    return tmp_path / "small.toml"


def small_pairs(name, count, folder):
    for path in copy_pairs(name, count, folder).glob("*/*"):
        Image.open(path).resize((120, 90)).save(path)
    return folder


def test_reproduce_writes_every_row_and_figure_and_resumes(recipe, tmp_path, monkeypatch):
    training = small_pairs("duts-train", 40, tmp_path / "train")
    tests = [small_pairs(name, 3, tmp_path / name) for name in ("sod", "ecssd")]
    out = tmp_path / "out"
    options = "--out", out, "--recipe", recipe, "--repeats", 2, "--workers", 1
    printed = saliency("reproduce", "--train", training, "--test", *tests, *options).stdout

    def table(folder):
        return list(csv.DictReader((out / folder / "table.csv").read_text().splitlines()))

    assert len({row["sod mae"] for row in table("harf-table1")}) == 10
    assert len({row["ecssd mae"] for row in table("hs-figure11")}) == 5
    assert len(list(out.glob("harf-*/*.svg"))) == 10
    by_beta = {(row["dataset"], row["beta"]): row["mae"] for row in table("harf-figure6")}
    assert by_beta["sod", "8"] == table("harf-table1")[-1]["sod mae"]
    assert by_beta["sod", "0"] == table("harf-table1")[-3]["sod mae"]

    def trained_on(name):
        return load_model(out / "models" / name).trained_on["training"]

    flat, harf2 = table("harf-table1")[-3], table("harf-table1")[-1]
    whole = trained_on("both-flat")
    curve = [
        x for x in table("harf-photos") if (x["dataset"], x["method"]) == ("sod", flat["method"])
    ]
    assert [int(x["photos"]) for x in curve] == [whole["photos"] >> k for k in (4, 3, 2, 1, 0)]
    assert curve[-1]["mae"] == flat["sod mae"] != curve[-2]["mae"]
    assert trained_on(f"both-flat-photos{curve[1]['photos']}")["photos"] == int(curve[1]["photos"])
    # A repeat's rows share their photos, so that their differences are paired.
    assert trained_on("both-flat-repeat1") == trained_on("deep-flat-repeat1") != whole
    assert trained_on("both-flat-repeat1") != trained_on("both-flat-repeat2")
    claims = {tuple(x.values())[:4]: x for x in table("harf-claims")}
    claim = claims["sod", harf2["method"], flat["method"], "mae"]
    gain = float(harf2["sod mae"]) - float(flat["sod mae"])
    assert float(claim["low"]) < float(claim["value"]) == pytest.approx(gain, abs=1e-5)

    # 7 colour and texture features and 7 layers, with two contrasts each, and 35 properties.
    widths = {"both-harf2-beta8": 63, "traditional-flat": 49, "deep-flat": 14, "lower-flat": 10}
    assert {name: len(load_model(out / "models" / name).columns) for name in widths} == widths
    photo = min((tests[0] / "images").iterdir())
    painted = np.asarray(Image.open(out / f"maps/sod/both-harf2-beta8/{photo.stem}.png"))
    predicted = load_model(out / "models/both-harf2-beta8").predict(photo)
    np.testing.assert_allclose(painted / 255, predicted, atol=0.01)

    def again():
        return reproducing.reproduce(
            training, tests, out, cluster=InProcess(), recipe=recipe, repeats=2
        )

    monkeypatch.setattr(Extractor, "prepare", lambda *_: pytest.fail("It extracted again."))
    monkeypatch.setattr(reproducing, "fit", lambda *_: pytest.fail("It trained again."))
    shutil.rmtree(out / "evaluations/sod/deep-flat")
    assert again().describe() == printed
    photo.write_bytes(b"")
    monkeypatch.undo()
    assert [name for name, _ in again().failures] == [f"sod: {photo.stem}"]
    assert read_evaluation(out / "evaluations/sod/hs-tree").images == 2


@pytest.mark.parametrize("training_spread", [0, 0.3, 1, 5])
def test_a_claims_interval_covers_the_truth_whichever_chance_is_the_larger(training_spread):
    random = np.random.default_rng(0)
    errors = random.normal(0, np.hypot(1, training_spread), 2000)
    margins = [
        margin(random.normal(0, 1, 300), random.normal(0, training_spread, 4)) for _ in errors
    ]
    assert 0.91 < np.mean(abs(errors) <= margins) < 0.97


def test_reproduce_refuses_a_token_score_and_a_folder_of_others(recipe, tmp_path):
    pairs = copy_pairs("sod", 2, tmp_path / "pairs")
    for given, message in (("default", "no token score"), (recipe, "holds other files")):
        with pytest.raises(UsageError, match=message):
            reproducing.reproduce(pairs, [pairs], tmp_path, cluster=InProcess(), recipe=given)


def test_the_authors_ucm2_files_replace_our_contours(recipe, tmp_path):
    dataset = tmp_path / "bsds"
    photos = sorted((shared("bsds") / "images").iterdir())[:8]
    for folder in ("images", "ucm2", "masks"):
        (dataset / folder).mkdir(parents=True)
    for photo in photos:
        shutil.copy(photo, dataset / "images")
        shutil.copy(shared("bsds") / f"ucm2/{photo.stem}.mat", dataset / "ucm2")
        mask = load_model("hs").predict(photo) > 0.4
        Image.fromarray(mask).save(dataset / f"masks/{photo.stem}.png")
    settings = load_recipe(recipe).changed(
        regions={"contours": "ucm2", "pixels": 160_000, "leaves": 60},
        hierarchy={"leave_out": []},
    )
    model, out = tmp_path / "model", tmp_path / "out"
    train(dataset, model, cluster=InProcess(), recipe=settings)

    contours = dataset / f"ucm2/{photos[0].stem}.mat"
    found = load_model(model).predict(dataset / "images" / photos[0].name)
    steps = found[:, 1:] != found[:, :-1]
    assert steps.any()
    assert loadmat(contours)["ucm2"][1::2, 2:-1:2][steps].all()
    with pytest.raises(PictureError, match="No contours"):
        load_model(model).predict(np.asarray(Image.open(photos[0])))

    for photo in photos[3:]:
        (dataset / "images" / photo.name).unlink()
    assert predict(dataset / "images", out, cluster=InProcess(), model=model).computed == 3
    contours.write_bytes(b"damaged")
    (dataset / f"ucm2/{photos[1].stem}.mat").unlink()
    assert predict(dataset / "images", out, cluster=InProcess(), model=model).computed == 0
    errors = [(row["error"] or "").partition(":")[0] for row in rows(out).values()]
    assert errors == ["Not a ucm2 file", "No contours", ""]
