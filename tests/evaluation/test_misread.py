"""Masks and maps that could be misread, through the command."""

import csv
import json
import shutil

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from skimage import data

from saliency_core.errors import UsageError
from scoring import evaluated, save, write_pairs
from services import TESTS, saliency
from support import copy_pairs, shared

LABELS = TESTS / "data" / "labels"


def outcomes(maps, masks, out, *options, status=3):
    """Each mask's IoU, or why it was left out."""
    saliency("evaluate", maps, masks, "--out", out, *options, status=status)
    rows = pq.read_table(out / "scores.parquet").to_pylist()
    left_out = csv.DictReader((out / "left_out.csv").read_text().splitlines())
    return {row["name"]: row["iou"] for row in rows} | {r["name"]: r["cause"] for r in left_out}


def test_label_masks_are_read_as_meant_or_named(tmp_path):
    folders = LABELS / "maps", LABELS / "masks", tmp_path
    found = outcomes(*folders)
    assert found["class_ids_1_and_62"] == found["one_clear_row"] == 1
    assert found["voc_grey_void"] == pytest.approx(10876 / (10876 + 1285))
    assert "1, 2, 3, with no 0" in found["pet_trimap"]
    assert "--foreground" in found["pet_trimap"]
    assert "194x230, and the map is 230x194" in found["sideways"]

    found = outcomes(*folders, "--foreground", "1,13", "--ignore=3", "--ignore=255")
    assert found["pet_trimap"] == found["voc_grey_void"] == 1
    assert found["class_ids_1_and_62"] == pytest.approx(5283 / 10876)


def test_real_unlabelled_pixels_count_in_no_figure(tmp_path):
    masks = copy_pairs("flowers", 5, tmp_path / "flowers") / "masks"
    for path in masks.iterdir():
        save(tmp_path / "maps" / path.name, np.asarray(Image.open(path)) > 0)
    done = saliency("evaluate", tmp_path / "maps", masks, "--ignore", 128, "--json")
    figures = json.loads(done.stdout)
    assert (figures["mae"], figures["partly_ignored"]) == (0, 5)
    for key in ("max_f", "adaptive_f", "weighted_f", "s_measure", "max_e", "iou", "boundary_f"):
        assert figures[key] == pytest.approx(1, abs=1e-4), key
    as_background = evaluated(tmp_path / "maps", masks)
    assert as_background.figures["iou"] < 0.95
    assert as_background.masks_digest != figures["masks_digest"]
    assert "--ignore 128" in as_background.notes()[0]
    with pytest.raises(UsageError, match="value that --foreground names"):
        evaluated(tmp_path / "maps", masks, foreground=[1])


def test_what_is_no_map_is_named_and_not_scored(tmp_path):
    name = min((shared("duts-val") / "masks").iterdir()).stem
    photo = np.asarray(Image.open(shared("duts-val") / "images" / f"{name}.jpg"))
    mask = np.asarray(Image.open(shared("duts-val") / "masks" / f"{name}.png")) > 128
    soft = cv2.GaussianBlur(mask * np.uint8(255), (0, 0), 3)
    share, on_white = soft / np.float32(255), np.where(mask[..., None], photo, np.uint8(255))
    maps = {
        "right.png": (mask * np.uint8(255), 1),
        "float.tif": (mask.astype(np.float32), 1),
        "jet.png": (cv2.applyColorMap(soft, cv2.COLORMAP_JET)[..., ::-1], "in colour"),
        "viridis.jpg": (cv2.applyColorMap(soft, cv2.COLORMAP_VIRIDIS)[..., ::-1], "in colour"),
        "logits.tif": (share * 19 - 12, "from -12 to 7"),
        "signed.tif": (share * 2 - 1, "from -1 to 1"),
        "unscaled.tif": (share * 3.5, "from 0 to 3.5"),
        "nan.tif": (np.where(mask, np.nan, share), "NaN"),
        "photo.jpg": (photo, "in colour"),
        "on white.jpg": (on_white, "cut-out"),
        "grey on white.png": (cv2.cvtColor(on_white, cv2.COLOR_RGB2GRAY), "cut-out"),
        "on black.png": (photo * mask[..., None], "cut-out"),
        "small and sideways.png": (soft.T[::2, ::2], "sideways"),
    }
    for file, (pixels, _) in maps.items():
        save(tmp_path / "maps" / file, pixels)
        save(tmp_path / "masks" / f"{file[:-4]}.png", mask)
    found = outcomes(tmp_path / "maps", tmp_path / "masks", tmp_path / "out")
    for file, (_, expected) in maps.items():
        outcome = found[file[:-4]]
        assert outcome == 1 if expected == 1 else expected in str(outcome), file


def test_a_folder_of_grey_photos_is_no_folder_of_maps(tmp_path):
    images, masks = write_pairs(tmp_path, maps="images")
    with pytest.raises(UsageError, match="holds the dataset's photos"):
        evaluated(images, masks.parent)


def test_a_predict_folder_is_paired_through_its_table(tmp_path):
    photos, out, masks = (tmp_path / name for name in ("photos", "out", "masks"))
    for name in ("x.jpg", "gone.jpg"):
        save(photos / "a" / name, data.chelsea()[::3, ::3])
    save(photos / "a/x.png", data.coffee()[::4, ::4])
    saliency("predict", photos, "--out", out, "--model=hs")
    rows = {row["path"]: row for row in pq.read_table(out / "results").to_pylist()}
    assert rows["a/x.jpg"]["map"] == "maps/a/x.png"
    current = np.asarray(Image.open(out / rows["a/x.png"]["map"]))
    save(masks / "a/x.png", current > (int(current.min()) + int(current.max())) / 2)
    with pytest.raises(UsageError, match="unclear which to pair"):
        evaluated(out, masks)

    for name in ("x.jpg", "gone.jpg"):
        (photos / "a" / name).unlink()
    saliency("predict", photos, "--out", out, "--model=hs")
    assert (out / "maps/a/x.png").exists()
    assert outcomes(out, masks, tmp_path / "scores", status=0) == {
        "a/x": pytest.approx(1, abs=0.01)
    }
    assert evaluated(out / "maps/a", masks / "a").figures["iou"] > 0.99
    shutil.copy(masks / "a/x.png", masks / "a/gone.png")
    with pytest.raises(UsageError, match=r"no map for 1 of 2 masks \(a/gone.png\)"):
        evaluated(out / "maps", masks)
