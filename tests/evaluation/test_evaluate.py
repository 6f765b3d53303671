import csv
import json
import shutil

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from oracle import oracle_figures
from packed import as_parquet, as_tars
from saliency_core import load_model
from saliency_core.errors import StorageError, UsageError
from saliency_core.inputs.pairs import name_of
from saliency_core.io import files, listing
from saliency_core.metrics.totals import FIGURES
from saliency_core.reports.evaluation_files import EVALUATION_FILES, read_evaluation
from saliency_flows.cluster.handle import Cluster
from saliency_flows.evaluate import evaluate
from scoring import evaluated, save, write_pairs
from services import saliency
from support import copy_pairs, shared

DSS_BY_PYSODMETRICS = {
    "max_f": 0.84392,
    "max_mean_f": 0.80377,
    "adaptive_f": 0.79479,
    "weighted_f": 0.71824,
    "mae": 0.12132,
    "s_measure": 0.75137,
    "max_e": 0.82068,
}


def read(path):
    return np.array(Image.open(path))


def test_the_command_gives_the_reference_figures_without_pytorch(tmp_path):
    done = saliency(
        *("evaluate", shared("sod-dss-maps"), shared("sod") / "masks", "--json", "--out", tmp_path),
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "cv2" in imported
    assert not imported & {"torch", "lightgbm", "prefect"}
    printed = json.loads(done.stdout)
    assert printed == json.loads((tmp_path / "metrics.json").read_text())
    assert (printed["method"], printed["dataset"], printed["images"]) == ("sod-dss", "sod", 300)
    for key, value in DSS_BY_PYSODMETRICS.items():
        assert printed[key] == pytest.approx(value, abs=1e-5)
    for key in FIGURES:
        low, high = printed["intervals"][key]
        margin = 0.15 * printed[key] if key in ("sad", "gradient_error") else 0.04
        assert printed[key] - margin < low < printed[key] < high < printed[key] + margin
    scores = pq.read_table(tmp_path / "scores.parquet").to_pandas()
    assert len(scores) == 300
    for key in ("mae", "s_measure", "weighted_f", "mean_f", "mean_e", "iou", "boundary_f"):
        assert scores[key].mean() == pytest.approx(printed[key])


def test_every_file_is_the_same_on_two_workers_as_in_one_process(tmp_path):
    folders = write_pairs(tmp_path, [f"n/{number}" for number in range(30)])
    evaluated(*folders, tmp_path / "one")
    with Cluster(workers=2) as cluster:
        evaluate(*folders, tmp_path / "two", cluster=cluster)
    assert {path.name for path in (tmp_path / "one").glob("[!.]*")} == set(EVALUATION_FILES)
    for name in EVALUATION_FILES:
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()


def test_maps_masks_and_results_may_be_on_s3(tmp_path, s3_url):
    expected = evaluated(*write_pairs(tmp_path), method="m", dataset="d")
    for found in listing.walk(tmp_path):
        files.write_bytes(f"{s3_url}/{found.name}", files.read_bytes(found.url))
    maps, masks, out = (f"{s3_url}/{name}" for name in ("maps", "masks", "out"))
    saliency("evaluate", maps, masks, "--out", out, "--method=m", "--dataset=d")
    saliency("compare", out, "--out", f"{s3_url}/compared")
    assert files.read_bytes(f"{out}/metrics.json").decode() == expected.to_json() + "\n"
    assert f"| m | {expected.figures['max_f']:.3f} |".encode() in files.read_bytes(
        f"{s3_url}/compared/table.md"
    )


def test_tars_and_parquet_may_be_on_s3(tmp_path, s3_url):
    dataset = copy_pairs("duts-val", 3, tmp_path / "loose")
    expected = evaluated(dataset / "masks", dataset).figures
    for form in (as_tars, as_parquet):
        for found in listing.walk(form(dataset, tmp_path / form.__name__)):
            files.write_bytes(f"{s3_url}/{form.__name__}/{found.name}", files.read_bytes(found.url))
        found = evaluated(dataset / "masks", f"{s3_url}/{form.__name__}", by="side")
        assert (found.figures, sorted(found.by_value)) == (expected, ["0", "1"])


def test_masks_alone_show_no_photo_whatever_their_format_and_folder(tmp_path):
    maps, masks = write_pairs(tmp_path / "caf\udce9", "a")
    (masks / "a.png").rename(masks / "a.tif")
    (example,) = evaluated(maps, masks, tmp_path / "out").worst
    assert list(example.pictures) == ["map", "mask", "errors"]


def test_several_datasets_each_have_a_folder_of_maps(tmp_path):
    sets = {"one": "ab", "two": "abc"}
    for name, pairs in sets.items():
        write_pairs(tmp_path / name, pairs, maps=f"../Mine/{name}")
    masks = [tmp_path / name / "masks" for name in sets]
    saliency("evaluate", tmp_path / "Mine", *masks, "--out", tmp_path / "out")
    found = [read_evaluation(tmp_path / "out" / name) for name in sets]
    assert [(x.method, x.dataset, x.images) for x in found] == [
        ("Mine", "one", 2),
        ("Mine", "two", 3),
    ]


def test_a_mask_with_no_map_is_an_error_unless_allowed(tmp_path):
    maps, masks = write_pairs(tmp_path)
    (maps / "c.png").rename(maps / "other.png")
    refused = saliency("evaluate", maps, masks, "--json", "--out", tmp_path / "out", status=2)
    assert refused.stdout == ""
    assert "no map for 1 of 4 masks (c.png)" in refused.stderr
    assert not (tmp_path / "out").exists()

    allowed = saliency("evaluate", maps, masks, "--allow-missing", "--out", tmp_path / "out")
    assert "photos: 3" in allowed.stdout
    assert "Masks with no map, left out: 1." in allowed.stderr
    assert "Maps with no mask, not scored: 1." in allowed.stderr
    assert "c.png,It has no map." in (tmp_path / "out" / "left_out.csv").read_text()


def test_unreadable_files_are_named_and_the_others_scored(tmp_path):
    maps, masks = write_pairs(tmp_path, ["a", "=SUM(1)", "c"])
    (maps / "=SUM(1).png").write_bytes((maps / "a.png").read_bytes()[:200])
    (masks / "c.png").write_bytes(b"")
    done = saliency("evaluate", maps, masks, "--json", "--out", tmp_path / "out", status=3)
    assert "Bad map =SUM(1).png. Truncated" in done.stderr
    assert "Bad mask c.png. Empty file" in done.stderr
    printed = json.loads(done.stdout)
    assert (printed["images"], printed["failed"]) == (1, 2)
    rows = csv.DictReader((tmp_path / "out" / "left_out.csv").read_text().splitlines())
    assert [row["name"] for row in rows] == ["'=SUM(1)", "c"]

    (maps / "a.png").write_bytes(b"")
    with pytest.raises(UsageError, match="No pair could be read"):
        evaluated(maps, masks)


def test_a_broken_link_is_a_failure_and_not_the_end(tmp_path):
    maps, masks = write_pairs(tmp_path)
    (masks / "a.png").unlink()
    (masks / "a.png").symlink_to(tmp_path / "gone.png")
    evaluation = evaluated(maps, masks)
    assert (evaluation.images, evaluation.failed) == (3, 1)


def test_a_photo_beside_the_masks_is_never_taken_for_one(tmp_path):
    maps, masks = write_pairs(tmp_path)
    for name in "abcd":
        save(masks / f"{name}.jpg", read(maps / f"{name}.png"))
    (masks / "d.png").unlink()
    evaluation = evaluated(maps, masks)
    assert (evaluation.images, evaluation.maps_without_mask) == (3, 1)


def test_a_map_of_another_size_is_resized_and_counted(tmp_path):
    maps, masks = write_pairs(tmp_path, "a")
    small = read(maps / "a.png")[::2, ::3]
    save(maps / "a.png", small)
    evaluation = evaluated(maps, masks)
    expected, _ = oracle_figures([(cv2.resize(small, (40, 30)), read(masks / "a.png") > 0)])
    assert evaluation.resized == 1
    assert {key: evaluation.figures[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_empty_masks_are_counted_with_their_false_alarm(tmp_path):
    maps, masks = write_pairs(tmp_path)
    assert evaluated(maps, masks).false_alarm is None
    save(masks / "a.png", np.zeros((2, 2), np.uint8))
    save(maps / "a.png", np.array([[0, 0], [0, 51]], np.uint8))
    evaluation = evaluated(maps, masks, tmp_path / "out")
    assert (evaluation.images, evaluation.empty_masks) == (4, 1)
    assert evaluation.false_alarm == pytest.approx(0.05)
    assert "(false alarm) is 0.0500" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("kind", ["0/1", "1-bit", "palette", "16-bit"])
def test_a_perfect_map_is_perfect_however_the_mask_was_saved(tmp_path, kind):
    maps, masks = write_pairs(tmp_path, "a", noise=0)
    expected = evaluated(maps, masks)
    mask = read(masks / "a.png") > 0
    picture = Image.fromarray(
        {"1-bit": mask, "16-bit": mask * np.uint16(65535)}.get(kind, mask.astype(np.uint8))
    )
    if kind == "palette":
        picture.putpalette([0, 0, 0, 128, 0, 0])
    picture.save(masks / "a.png")
    assert evaluated(maps, masks) == expected
    assert expected.figures["max_f"] == expected.figures["iou"] == 1


def test_masks_can_be_scored_against_themselves(tmp_path):
    _, masks = write_pairs(tmp_path)
    evaluation = evaluated(masks, masks)
    assert (evaluation.images, evaluation.figures["max_f"], evaluation.figures["mae"]) == (4, 1, 0)


def test_suffixes_pair_files_and_change_no_interval(tmp_path):
    maps, masks = write_pairs(tmp_path)
    expected = evaluated(maps, masks)
    for name in "abcd":
        (maps / f"{name}.png").rename(maps / f"{name}_sal.PNG")
        (masks / f"{name}.png").rename(masks / f"{name}_gt.png")
    with pytest.raises(UsageError, match=r"a_sal.PNG with a_gt.png.*--map-suffix"):
        evaluated(maps, masks)
    assert evaluated(maps, masks, map_suffix="_sal", mask_suffix="_gt") == expected


def test_maps_may_be_a_predict_output_and_masks_a_dataset(tmp_path):
    dataset, out = copy_pairs("duts-val", 3, tmp_path / "val"), tmp_path / "mine"
    saliency("predict", dataset / "images", "--out", out, "--model=hs", "--save=map,mask")
    evaluation = evaluated(out, dataset)
    assert evaluation.method == load_model("hs").id
    assert (evaluation.dataset, evaluation.images) == ("val", 3)
    assert evaluation == evaluated(out / "maps", dataset / "masks")
    shutil.rmtree(out / "results")  # as during the first run
    assert evaluated(out, dataset).method == "mine"
    shutil.rmtree(out / "maps")
    with pytest.raises(UsageError, match="--save map"):
        evaluated(out, dataset)


@pytest.mark.parametrize(
    ("maps", "masks", "method", "dataset"),
    [
        ("/preds/U2Net/ECSSD", "/data/ECSSD/ground_truth_mask", "U2Net", "ECSSD"),
        ("/preds/sod/PoolNet", "/GT/SOD", "PoolNet", "SOD"),
        ("s3://key:secret@runs/hs/maps", "/DUTS-TE/DUTS-TE-Mask", "hs", "DUTS-TE"),
        ("s3://key:secret@bucket/maps", "/data/hku/GT", "bucket", "hku"),
    ],
)
def test_names_come_from_the_folders(maps, masks, method, dataset):
    assert (name_of(maps, besides=dataset), name_of(masks)) == (method, dataset)


def test_unusable_folders_get_one_sentence(tmp_path):
    maps, masks = write_pairs(tmp_path)
    (empty := tmp_path / "empty").mkdir()
    for folders, options, message in [
        ((tmp_path / "nowhere", masks), {}, "no folder at .*nowhere"),
        ((maps, tmp_path / "nowhere"), {}, "no folder at .*nowhere"),
        ((empty, masks), {"allow_missing": True}, "no maps in"),
        ((maps, empty), {}, "no masks in"),
        ((maps, masks), {"images": empty}, "No photo in"),
        ((maps, masks, maps / "a.png"), {}, "is a file"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluated(*folders, **options)


def test_only_an_earlier_evaluation_is_replaced(tmp_path):
    maps, masks = write_pairs(tmp_path)
    (masks / "report.html").write_text("mine")
    with pytest.raises(UsageError, match=r"report\.html is not from an earlier evaluation"):
        evaluated(maps, masks, masks)
    (masks / "report.html").rename(masks / "notes.html")
    evaluated(maps, masks, masks, method="first")
    evaluated(maps, masks, masks, method="second")
    assert read_evaluation(masks).method == "second"
    assert (masks / "notes.html").read_text() == "mine"


def test_a_failed_write_leaves_no_figures_beside_other_files_and_can_be_redone(
    tmp_path, monkeypatch
):
    folders = (*write_pairs(tmp_path), tmp_path / "out")
    expected = evaluated(*folders)
    write = files.write_bytes

    def fill_the_disk(url, data):
        if url.endswith(".svg"):
            raise StorageError("No space left.")
        write(url, data)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_bytes", fill_the_disk)
        with pytest.raises(StorageError):
            evaluated(*folders)
    assert not (tmp_path / "out" / "metrics.json").exists()
    assert evaluated(*folders) == expected
    assert read_evaluation(tmp_path / "out").figures == expected.figures
