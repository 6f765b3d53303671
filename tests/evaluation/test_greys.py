"""Grey masks are read once for a dataset: as the benchmarks read them, or as labels."""

import json
from importlib import import_module

import cv2
import numpy as np
import py_sod_metrics
import pytest

from corpora import InProcess, put
from pictures import saved, scene
from saliency_core.errors import UsageError
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.masks import decode_labelled
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import find_pairs
from services import TESTS, saliency
from support import shared

evaluate = import_module("saliency_flows.evaluate").evaluate


def drawn(*tones, outline=0):
    mask = np.zeros((120, 160), np.uint8)
    for number, tone in enumerate(tones):
        if outline:
            cv2.circle(mask, (30 + 50 * number, 60), 20 + outline, 255, -1)
        cv2.circle(mask, (30 + 50 * number, 60), 20, tone, -1)
    return mask


GRADED = [drawn(255, 21), drawn(43, 255, 191), drawn(85, 170), drawn(128), drawn(255, 128)]
CLASSES = [drawn(15, outline=5), drawn(3, 130, outline=2), drawn(1, 2), drawn(255, 8), drawn(20)]


def dataset(folder, masks, truth=lambda mask: mask > 128):
    for number, mask in enumerate(masks):
        pictures = {"images": scene(160, 120), "masks": mask, "maps": truth(mask)}
        put(folder, {f"{kind}/{number}.png": saved(x) for kind, x in pictures.items()})
    return folder


def objects(datasets, **named):
    pairs = find_pairs(datasets).labelled(Labels.parse(**named)).pairs
    return [decode_labelled(read_picture(x.mask.url), x.labels).foreground for x in pairs]


def test_graded_masks_are_scored_as_the_benchmarks_score_them(tmp_path):
    dataset(tmp_path, GRADED, lambda mask: cv2.blur(mask, (9, 9)))
    run = saliency("evaluate", "maps", "masks", "--out", "out", cwd=tmp_path)
    assert "Masks with grey areas: 4. Only what is above 128" in run.stderr
    assert "Trimaps" not in run.stderr
    stored = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (stored["greys_read_as"], stored["grey_masks"]) == ("threshold", 4)
    oracles = {"s_measure": py_sod_metrics.Smeasure(), "mae": py_sod_metrics.MAE()}
    for key, oracle in oracles.items():
        for mask in GRADED:
            oracle.step(cv2.blur(mask, (9, 9)), mask)
        assert stored[key] == pytest.approx(*oracle.get_results().values(), abs=1e-6)


def test_class_numbers_stay_labels_and_that_is_said(tmp_path):
    dataset(tmp_path, CLASSES, lambda mask: mask > 0)
    found = evaluate(tmp_path / "maps", tmp_path / "masks", cluster=InProcess()).evaluation
    assert (found.figures["iou"], found.greys_read_as) == (1, "labels")
    assert "read as labels" in found.notes()[0]


def test_masks_of_one_tone_each_are_objects_whatever_the_tone(tmp_path):
    masks = [drawn(tone) for tone in (255, 255, 255, 1, 128)]
    assert np.array_equal(objects(dataset(tmp_path, masks)), np.greater(masks, 0))


def test_each_dataset_has_its_own_reading(tmp_path):
    found = objects([dataset(tmp_path / "a", GRADED), dataset(tmp_path / "b", CLASSES)])
    assert np.array_equal(found, [*np.greater(GRADED, 128), *np.greater(CLASSES, 0)])


def test_masks_that_leave_it_in_doubt_are_refused_with_both_options(tmp_path):
    dataset(tmp_path, masks := [drawn(1, 255), drawn(2, 7, 255), drawn(255)])
    with pytest.raises(UsageError, match=r"--foreground 129-255.*--foreground 1-255"):
        objects(tmp_path)
    with pytest.raises(UsageError, match="two ways"):
        evaluate(tmp_path / "maps", tmp_path / "masks", cluster=InProcess())
    assert np.array_equal(objects(tmp_path, foreground="129-255"), np.greater(masks, 128))
    assert np.array_equal(objects(tmp_path, ignore=255), np.isin(masks, (1, 2, 7)))


def test_a_grey_mask_outside_the_sample_is_read_as_the_others_are(tmp_path):
    dataset(tmp_path, [drawn(255)] * 299 + [drawn(43, 191)])
    found = evaluate(tmp_path / "maps", tmp_path / "masks", cluster=InProcess()).evaluation
    assert (found.figures["iou"], found.grey_masks) == (1, 1)


def test_scores_under_another_reading_are_not_reused(tmp_path, monkeypatch):
    dataset(tmp_path, [*GRADED[:3], drawn(255)])
    places = tmp_path / "maps", tmp_path / "masks", tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr("saliency_core.inputs.mask_survey.reading_for", lambda seen: "labels")
        assert evaluate(*places, cluster=InProcess()).evaluation.figures["iou"] < 0.8
    again = evaluate(*places, cluster=InProcess())
    assert (again.scored, again.evaluation.figures["iou"]) == (3, 1)


@pytest.mark.parametrize("name", ["duts-val", "sod", "flowers", "mattes"])
def test_real_datasets_have_white_objects(name):
    pairs = find_pairs(shared(name)).labelled(Labels()).pairs
    assert {pair.labels.reading for pair in pairs} == {"binary"}


def test_an_experiment_is_advised_its_own_keys(tmp_path, prefect_url):
    dataset(tmp_path / "set", [drawn(1, 255)])
    put(tmp_path, {"e.toml": b'out = "out"\nmodel = "hs"\n[test]\nset = "set"\n'})
    env = {"PREFECT_API_URL": f"{prefect_url}/api"}
    said = saliency("run", "e.toml", cwd=tmp_path, env=env, status=2).stderr
    assert "give foreground 129-255" in said
    assert "--" not in said


def test_training_says_and_stores_how_it_read_the_greys(tmp_path):
    options = "--recipe", TESTS / "tiny.toml", "--out", "model", "--no-compare"
    said = saliency("train", dataset(tmp_path / "set", GRADED * 2), *options, cwd=tmp_path).stderr
    assert "Masks with grey areas, for training: 8. Only what is above 128" in said
    trained_on = json.loads((tmp_path / "model/model.json").read_text())["trained_on"]
    assert trained_on["training"]["greys_read_as"] == {"threshold": 8}
