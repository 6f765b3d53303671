"""What img2dataset and Hugging Face wrote goes in, and their loaders read what comes out."""

import json
import shutil
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image

from corpora import photo
from pictures import members_of, opened
from services import saliency

DOWNLOADS = Path(__file__).parent / "data/img2dataset"
OPTIONS = (
    "--model",
    "hs",
    "--save",
    "mask,crop",
    "--aspect",
    "1:1",
    "--aspect",
    "16:9",
    "--size",
    "64",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The server that the URLs name is long gone, so only stored bytes can give results."""
    folder = tmp_path_factory.mktemp("datasets")
    shutil.copytree(DOWNLOADS, folder / "in")
    columns = {
        "image": [{"bytes": photo(n), "path": None} for n in range(5)],
        "mask": [Image.new("L", (4, 4), n) for n in range(5)],
        "label": [0, 1, 1, 0, 1],
    }
    features = {"image": datasets.Image(), "mask": datasets.Image()}
    features["label"] = datasets.ClassLabel(names=["cat", "dog"])
    hub = datasets.Dataset.from_dict(columns, datasets.Features(features))
    hub.to_parquet(folder / "in/hub/train.parquet", batch_size=2)
    run = saliency("predict", "in", "--out", "out", *OPTIONS, cwd=folder, status=3)
    assert "13 computed, 0 already done, 1 failed" in run.stderr
    return folder


def test_img2datasets_parquet_gives_what_its_tar_gives(folder):
    rows = {row["path"]: row for row in pq.read_table(folder / "out/results").to_pylist()}
    assert rows["parquet/00000.parquet/000000002"]["error"].startswith("No picture")
    theirs = pq.read_table(folder / "in/parquet/00000.parquet").drop_columns("jpg")
    ours = pq.read_table(folder / "out/parquet/parquet/00000.parquet")
    assert ours.column_names == [*theirs.column_names, "mask", "crop_1x1", "crop_16x9", "saliency"]
    downloaded = [row for row in theirs.to_pylist() if row["status"] == "success"]
    assert ours.select(theirs.column_names).to_pylist() == downloaded
    members = members_of((folder / "out/tars/webdataset/00000.tar").read_bytes())
    for row in ours.to_pylist():
        for cell in (row["mask"], row["crop_16x9"]):
            assert cell["bytes"] == members[cell["path"]]
        assert row["saliency"] == json.loads(members[f"{row['key']}.json"])["saliency"]
    cat = rows["parquet/00000.parquet/000000001"]  # 451×300, so it has white bands
    assert (cat["crop_top"], cat["crop_bottom"]) == (21, 106)
    assert (folder / "out/report.html").read_text().count('alt="crop"') == 13


def test_datasets_loads_the_parquet(folder):
    file, cache = folder / "out/parquet/hub/train.parquet", folder / "cache"
    loaded = datasets.Dataset.from_parquet(str(file), cache_dir=str(cache))
    assert loaded.features["label"].names == ["cat", "dog"]
    assert list(loaded["label"]) == [0, 1, 1, 0, 1]
    assert [np.asarray(row["input_mask"])[0, 0] for row in loaded] == [0, 1, 2, 3, 4]
    assert {(row["mask"].size, row["crop_16x9"].size) for row in loaded} == {((120, 96), (85, 48))}
    assert pq.ParquetFile(file).num_row_groups == 3


def test_webdataset_loads_the_tar(folder):
    tar = str(folder / "out/tars/webdataset/00000.tar")
    samples = list(webdataset.WebDataset(tar, shardshuffle=False).decode("pil"))
    assert [x["txt"] for x in samples] == ["a astronaut", "a chelsea", "a coffee", "a rocket"]
    for sample in samples:
        ours = sample["json"]["saliency"]
        assert sample["json"]["url"].startswith("http://127.0.0.1")
        assert sample["crop_16x9.jpg"].size == tuple(ours["pictures"]["crop_16x9"].values())
        assert sample["mask.png"].getbbox()[:2] == (ours["bbox_left"], ours["bbox_top"])


def test_a_sidecar_is_refused_and_never_crawled(folder):
    run = saliency("predict", "in/webdataset/00000.parquet", "--out", "x", cwd=folder, status=2)
    assert "Give the tar" in run.stderr


def test_a_padded_sample_is_reviewed_and_corrected_at_its_files_size(folder):
    where = "path = 'parquet/00000.parquet/000000001'"
    saliency("review", "out", "--out", "review", "--where", where, cwd=folder)
    mask = folder / "review/masks/parquet/00000/000000001.png"
    made = pq.read_table(folder / "out/parquet/parquet/00000.parquet")["mask"][1]["bytes"].as_py()
    assert np.abs(np.asarray(Image.open(mask), int) - opened(made)).mean() < 5  # its edge is soft
    Image.new("L", (128, 128), 255).save(mask)
    shutil.copytree(folder / "out", folder / "copy")
    run = saliency(
        "predict", "in", "--out", "copy", *OPTIONS, "--corrections", "review", cwd=folder, status=3
    )
    assert "0 computed, 4 made without the model, 9 already done" in run.stderr
    (row,) = pq.read_table(folder / "copy/results", filters=[("corrected", "=", True)]).to_pylist()
    assert (row["salient_share"], row["bbox_top"], row["bbox_bottom"]) == (1, 21, 106)
