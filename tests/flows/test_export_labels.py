"""Labels for other tools. pycocotools reads the COCO, and OpenCV draws the YOLO."""

import csv
import json
from importlib import import_module

import cv2
import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

from corpora import InProcess, outputs, photo, put, rows, tar_of
from pictures import members_of, opened, saved
from saliency_core.errors import UsageError
from saliency_core.inputs.masks import decode_mask
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import find_pairs
from services import saliency

predict = import_module("saliency_flows.predict").predict
export_labels = import_module("saliency_flows.export_labels").export_labels

DRAWN = np.zeros((96, 120), np.uint8)
cv2.circle(DRAWN, (35, 45), 25, 255, 14)  # a ring
DRAWN[20:50, 85:110] = DRAWN[90:92, 2:4] = 255  # a box, and a speck


@pytest.fixture
def out(tmp_path):
    """Five photos, of which one has a ring for its correction, and one has nothing."""
    loose = {"images/a.jpg": photo(1), "ring.jpg": photo(2), "empty.jpg": photo(3)}
    corpus = put(tmp_path / "in", loose | {"t.tar": tar_of({"x.jpg": photo(4), "y.jpg": photo(5)})})
    fix = {"ring.png": saved(DRAWN), "empty.png": saved(0 * DRAWN), "t/Y.png": saved(DRAWN)}
    given = {"model": "hs", "options": {"save": "mask"}, "corrections": put(tmp_path / "fix", fix)}
    predict(corpus, tmp_path / "out", cluster=InProcess(), **given)
    return tmp_path / "out"


def masks_of(out):
    files = outputs(out)
    samples = members_of(files.pop("tars/t.tar"))
    files |= {f"masks/t/{x[0]}.png": y for x, y in samples.items() if "mask" in x}
    return {name[6:-4]: np.asarray(opened(data)) > 0 for name, data in files.items()}


def export(out, to, format="coco", **given):
    return export_labels(out, out.parent / to, format=format, cluster=InProcess(), **given)


def test_pycocotools_reads_each_object_with_its_box_and_its_holes(out):
    said = saliency(
        "export-labels", out, "--format", "coco", "--out", out / "c.json", "--name", 'a"b'
    )
    assert "2 model-labelled, and 3 corrected" in said.stderr
    coco, table = COCO(out / "c.json"), rows(out)
    assert coco.cats[1]["name"] == 'a"b'
    for image in coco.imgs.values():
        row = table[image["file_name"].replace("t/", "t.tar/")]
        found = coco.imgToAnns[image["id"]]
        boxes = [
            [x["left"], x["top"], x["right"] - x["left"], x["bottom"] - x["top"]]
            for x in row["object_boxes"]
        ]
        assert [each["bbox"] for each in found] == boxes
        assert [coco.annToMask(x).sum() for x in found] == [x["area"] for x in row["object_boxes"]]
        assert image["label_source"] == ("correction" if row["corrected"] else "model")
        assert all(x.get("score") == row["confidence"] for x in found)
    ring = next(x for x in coco.imgs.values() if x["file_name"] == "ring.jpg")
    assert not coco.annToMask(coco.imgToAnns[ring["id"]][0])[45, 35]


def test_training_and_corrections_read_back_the_same_masks(out, tmp_path):
    expected = masks_of(out)
    export(out, "set")
    found = {
        x.name: decode_mask(read_picture(x.mask.url)) for x in find_pairs(tmp_path / "set").pairs
    }
    np.testing.assert_equal(found, expected)
    export(out, "c.json")
    for number, labels in enumerate(("set", "c.json")):
        given = {"model": "hs", "options": {"save": "mask"}, "corrections": tmp_path / labels}
        assert (
            predict(tmp_path / "in", tmp_path / str(number), cluster=InProcess(), **given).rendered
            == 5
        )
        np.testing.assert_equal(masks_of(tmp_path / str(number)), expected)


def test_yolo_has_a_polygon_for_each_object_and_a_label_file_for_each_photo(out, tmp_path):
    export(out, "yolo", "yolo", name="cup: big")
    described = yaml.safe_load((folder := tmp_path / "yolo").joinpath("data.yaml").read_text())
    assert described["names"] == {0: "cup: big"}
    assert (folder / described["train"]).is_dir()
    assert (folder / described["val"]).is_dir()
    listed = list(csv.DictReader((folder / "labels.csv").open()))
    assert sorted(x["label_source"] for x in listed) == ["correction"] * 3 + ["model"] * 2
    labels = {}
    for row in listed:
        assert opened((folder / row["file"]).read_bytes()).size == (120, 96)
        path = (folder / row["file"].replace("images/", "labels/", 1)).with_suffix(".txt")
        labels[path.stem] = [np.float32(line.split()) for line in path.read_text().splitlines()]
    for line in (line for lines in labels.values() for line in lines):
        assert (line[0], len(line) % 2) == (0, 1)
        assert len(line) >= 7
        assert 0 <= line.min() <= line.max() <= 1
    assert labels["empty"] == []
    ring, box = (line[1:].reshape(-1, 2) * np.float32([120, 96]) for line in labels["ring"])
    assert cv2.contourArea(ring) == pytest.approx(np.pi * 32.5**2, rel=0.05)
    assert np.abs([*box.min(0), *box.max(0)] - np.array([85, 20, 110, 50])).max() < 0.3


def test_where_chooses_and_peoples_files_are_not_replaced(out, tmp_path):
    assert export(out, "c.json", where="shard IS NULL AND objects > 0").photos == 2
    assert export(out, "c.json").photos == 5
    export(out, "set")
    put(tmp_path, {"theirs.json": json.dumps({"images": []}).encode()})
    for place in ("set", "theirs.json", "in", "out/masks"):
        with pytest.raises(UsageError, match="would be replaced"):
            export(out, place)


def test_a_photo_that_has_changed_fails_by_name_and_the_export_can_be_finished(out, tmp_path):
    put(tmp_path / "in", {"images/a.jpg": photo(9)})
    assert [name for name, _ in export(out, "set").failures] == ["images/a.jpg"]
    put(tmp_path / "in", {"images/a.jpg": photo(1)})
    assert export(out, "set").photos == 5


@pytest.mark.parametrize("together", [1, 2, 3])
def test_the_labels_do_not_depend_on_how_the_rows_are_batched(out, tmp_path, monkeypatch, together):
    export(out, "whole.json")
    module = import_module("saliency_flows.export_labels")
    monkeypatch.setattr(module, "_LOCATED_TOGETHER", together)
    assert export(out, "parts.json").photos == 5
    assert (tmp_path / "parts.json").read_text() == (tmp_path / "whole.json").read_text()
