"""What each release stored opens whole, with nothing computed again. `make.py` made the folders.

Each test works on a copy, whose files have new times. So inputs may be read and hashed again, and
tables and reports written again. But no photo that succeeded goes through a model or a backbone,
nothing is trained, and no picture, tar, shard of features or file of weights is written again.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from saliency_core import load_model
from saliency_core.recipes.recipe import Recipe
from services import saliency

HERE = Path(__file__).parent
ONLY_FORMAT_2 = pytest.mark.parametrize("copy", ["format-2"], indirect=True)
PICTURES = ("maps/**/*", "masks/**/*", "cutouts/**/*", "crops/**/*", "tars/**/*")


@pytest.fixture(params=["format-1", "format-2"])
def copy(request, tmp_path):
    name = request.param
    return shutil.copytree(HERE / name, tmp_path / name, copy_function=shutil.copyfile)


def model_id(copy):
    return json.loads((copy / "model/model.json").read_text())["id"]


def written(folder, *patterns):
    """Changes if one of the files is added, removed or written again, even with the same bytes."""
    paths = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
    assert paths
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def said(command):
    return command.stdout + command.stderr


def counts(command):
    """Computed, already done and failed, for each summary that the command printed."""
    summaries = [line for line in said(command).splitlines() if "already done" in line]
    return [
        tuple(
            int(re.search(rf"(\d+) {word}", line)[1])
            for word in ("computed", "already done", "failed")
        )
        for line in summaries
    ]


def assert_same_rows(copy, out, new_models=()):
    """A later release may add columns, and fields inside them."""
    before = pq.read_table(HERE / copy.name / out / "results").sort_by("path")
    after = pq.read_table(copy / out / "results").sort_by("path")
    # A failed photo is tried again, and a later decoder may word the details otherwise.
    now, then = (
        [row | {"error": (row["error"] or "").partition(":")[0]} for row in table.to_pylist()]
        for table in (after.select(before.column_names).cast(before.schema), before)
    )
    models = {row["path"]: row["model"] for row in then} | dict(new_models)
    assert now == [row | {"model": models[row["path"]]} for row in then]


def test_predictions_are_kept_and_failures_stay_failures(copy):
    before = written(copy / "predictions", *PICTURES)
    options = ("--save", "map,mask,cutout,crop", "--aspect", "4:5")
    run = saliency("predict", "inputs/photos", "--out", "predictions", *options, cwd=copy, status=3)
    assert counts(run) == [(0, 7, 2)]
    assert written(copy / "predictions", *PICTURES) == before
    # The loose photo is tried with today's model. The failed sample stays with its tar's.
    assert_same_rows(copy, "predictions", {"broken.jpg": load_model("default", "cpu").id})


@pytest.mark.parametrize("model", ["hs", "model"])
def test_a_model_is_still_the_one_that_made_its_maps(copy, model):
    out = f"by-{model}"
    before = written(copy / out, *PICTURES)
    run = saliency("predict", "inputs/test/images", "--model", model, "--out", out, cwd=copy)
    assert counts(run) == [(0, 3, 0)]
    assert written(copy / out, *PICTURES) == before
    assert_same_rows(copy, out)


def test_a_trained_model_predicts_as_it_did(copy):
    photo = "inputs/test/images/camera-0.jpg"
    saliency("predict", photo, "--model", "model", "--out", "new", "--device", "cpu", cwd=copy)
    assert pq.read_table(copy / "new/results")["model"].to_pylist() == [model_id(copy)]
    now, then = (
        np.asarray(Image.open(copy / out / "maps/camera-0.png")) / 255
        for out in ("new", "by-model")
    )
    assert then.std() > 0.2
    assert np.abs(now - then).mean() < 0.05  # int8 sums differ between CPUs


def test_the_store_holds_every_photo(copy):
    before = written(copy / "store", "features/*/shards/**/*")
    options = ("--store", "store", "--recipe", "recipe.toml", "--device", "cpu")
    assert counts(saliency("extract", "inputs/train", *options, cwd=copy)) == [(0, 12, 0)]
    assert written(copy / "store", "features/*/shards/**/*") == before


def test_evaluations_are_compared_without_their_maps_or_masks(copy):
    for folder in ("inputs", "by-hs", "experiment/test/held/predictions"):
        shutil.rmtree(copy / folder)
    evaluations = ("evaluation", "experiment/test/held")
    table = saliency("compare", *evaluations, "--metrics", "mae", "--out", "both", cwd=copy).stdout
    for evaluation in evaluations:
        stored = json.loads((HERE / copy.name / evaluation / "metrics.json").read_text())
        assert re.search(rf"{stored['method']}.*{stored['mae']:.3f}", table)


def test_an_experiment_neither_trains_nor_predicts_again(copy, prefect_url):
    """The masks have new times, so the stored maps may be scored again, to the same figures."""
    out = copy / "experiment"
    kept = ("models/*/model.json", "models/*/*.safetensors", "models/*/validation.json")
    kept += ("models/current", "store/features/*/shards/**/*", "test/*/predictions/maps/*")
    before = written(out, *kept, *PICTURES)
    env = {"PREFECT_API_URL": f"{prefect_url}/api"}
    run = saliency("run", "experiment.toml", "--device", "cpu", cwd=copy, env=env)
    (trained,) = (HERE / copy.name).glob("experiment/models/tiny-*")
    assert f"Nothing has changed since {trained.name} was trained" in said(run)
    assert "Training" not in said(run)
    assert counts(run)[-1] == (0, 2, 0)
    assert written(out, *kept, *PICTURES) == before
    for predictions in ("experiment", "experiment/test/held/predictions"):
        assert_same_rows(copy, predictions)
    now, then = (
        json.loads((folder / "experiment/test/held/metrics.json").read_text())
        for folder in (copy, HERE / copy.name)
    )
    for figure in ("max_f", "mae", "s_measure", "iou"):
        assert now[figure] == pytest.approx(then[figure], abs=1e-6)


def test_a_recipes_identity_is_what_the_release_stored_and_hashed(copy):
    stored = json.loads((HERE / copy.name / "model/model.json").read_text())["recipe"]
    form = "identity" if copy.name == "format-1" else "stored"  # they differ in max_photos
    assert json.dumps(getattr(Recipe.model_validate(stored), form)()) == json.dumps(stored)


@ONLY_FORMAT_2
def test_corrections_are_not_undone_and_kept_predictions_need_no_model(copy):
    command = ("predict", "inputs/mixed", "--out", "corrected", "--save", "mask")
    before = written(copy / "corrected", "masks/*", "parquet/*")
    assert "Give --corrections" in saliency(*command, cwd=copy, status=2).stderr
    assert counts(saliency(*command, "--corrections", "inputs/fix", cwd=copy)) == [(0, 3, 0)]
    assert written(copy / "corrected", "masks/*", "parquet/*") == before
    assert_same_rows(copy, "corrected")
    assert "0 computed, 4 made without" in saliency(*command, "--save", "crop", cwd=copy).stderr


@ONLY_FORMAT_2
def test_a_half_done_tar_is_finished(copy):
    run = saliency("predict", "inputs/shards", "--out", "half-done", cwd=copy)
    assert "2 computed, 2 made without the model" in run.stderr


@ONLY_FORMAT_2
def test_scores_are_kept_unless_their_masks_were_misread(copy):
    assert json.loads((copy / "graded/metrics.json").read_text())["iou"] < 0.7
    run = saliency(
        "evaluate", "inputs/graded/maps", "inputs/graded/masks", "--out", "graded", cwd=copy
    )
    assert "Scored 2 pairs, and kept the scores of 1" in run.stderr
    assert json.loads((copy / "graded/metrics.json").read_text())["iou"] == 1
    run = saliency("test", "inputs/test", "--model", "hs", "--out", "tested", cwd=copy)
    assert "Scored 0 pairs, and kept the scores of 3" in run.stderr
