"""A messy corpus through the real command."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pictures import disc, members_of, opened, padded_sample, saved, scene, tar_of, write_files
from saliency_core.io import files, listing
from services import saliency

DOCS = Path(__file__).parents[2] / "docs"
TURNED = Image.Exif()
TURNED[274] = 6
SAME_PICTURE = {
    "x.bmp": ("x", saved(scene(), "BMP")),
    "x.png": ("x.png", saved(scene())),
    "a/x.JPG": ("a/x", saved(scene(), "TIFF")),
    "b [1]/猫 v1.2.png": ("b [1]/猫 v1.2", saved(scene().rotate(90, expand=True), exif=TURNED)),
    "back\\slash.webp": ("back\\slash", saved(scene(), "WEBP", lossless=True)),
}
BAD = {"cut.jpg": saved(scene(), "JPEG")[:800], "empty.png": b"", "new.jxl": b"\xff\x0a..."}
SHARD = padded_sample("000", scene(300, 150)) | {"../../up.jpg": saved(scene(), "JPEG")}
CORPUS = {
    **{name: data for name, (_, data) in SAME_PICTURE.items()},
    **BAD,
    "dot.png": saved(scene(1, 1)),
    "strip.png": saved(scene(20_000, 30)),
    "shards/0.tar": tar_of(SHARD),
    **dict.fromkeys([".DS_Store", "._x.png", "x.xmp", "shards/0.parquet", "out/notes.txt"], b"?"),
}


def predict(*arguments, status=3):
    return saliency("predict", "--model", "hs", *arguments, status=status)


def rows_of(out):
    return pd.read_parquet(out / "results").set_index("path")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """The output folder, inside the corpus, after two runs."""
    corpus = write_files(tmp_path_factory.mktemp("command") / "corpus", CORPUS)
    for _ in range(2):
        done = predict(corpus, "--out", corpus / "out", "--save", "map,mask,cutout,crop")
        assert all(name in done.stderr for name in BAD)
    return corpus / "out"


def test_every_input_has_one_row_and_is_left_as_it_was(out):
    good = [*SAME_PICTURE, "dot.png", "strip.png", "shards/0.tar/000.jpg", "shards/0.tar/up.jpg"]
    expected = dict.fromkeys(good, "ok") | dict.fromkeys(BAD, "failed")
    assert sorted(rows_of(out).status.items()) == sorted(expected.items())
    assert {name: (out.parent / name).read_bytes() for name in CORPUS} == CORPUS
    assert [path.name for path in out.parents[1].iterdir()] == ["corpus"]


def test_one_picture_saved_five_ways_gives_five_equal_maps(out):
    paths = rows_of(out)["map"][list(SAME_PICTURE)]
    assert list(paths) == [f"maps/{stem}.png" for stem, _ in SAME_PICTURE.values()]
    (data,) = {(out / path).read_bytes() for path in paths}
    assert np.mean((np.asarray(opened(data)) >= 128) == disc()) > 0.98


def test_rows_name_exactly_the_files_written(out):
    loose = rows_of(out).query("status == 'ok' and shard.isna()")
    for kind in ("map", "mask", "cutout", "crop"):
        written = {path for path in (out / f"{kind}s").rglob("*") if path.is_file()}
        assert written == {out / path for path in loose[kind]}
    for row in loose.itertuples():
        assert Image.open(out / row.cutout).size == (row.width, row.height)
        box = row.bbox_left, row.bbox_top, row.bbox_right, row.bbox_bottom
        assert Image.open(out / row.mask).getbbox() == (box if row.objects else None)


def test_in_a_padded_sample_the_object_is_salient_and_not_the_whole_picture(out):
    members = members_of((out / "tars/shards/0.tar").read_bytes())
    assert members["000.txt"] == SHARD["000.txt"]
    assert {name.partition(".")[0] for name in members} == {"000", "up"}
    expected = np.pad(disc(128, 64), ((32, 32), (0, 0)))
    assert np.mean((np.asarray(opened(members["000.mask.png"])) > 0) == expected) > 0.99


def test_the_report_shows_photos_from_folders_and_tars(out):
    page = (out / "report.html").read_text()
    assert page.count('alt="photo"') == page.count('alt="cutout"') == 9


def test_the_documented_queries_run(out, monkeypatch):
    monkeypatch.chdir(out.parent)
    page = (DOCS / "outputs.md").read_text()
    usable, failed = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert {name for name, *_ in duckdb.sql(usable).fetchall()} >= set(SAME_PICTURE)
    assert sum(count for _, count in duckdb.sql(failed).fetchall()) == len(BAD)
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert set(names["usable"].path) == {name for name, *_ in duckdb.sql(usable).fetchall()}


def test_a_list_with_limits_and_picture_options(tmp_path):
    photos = {"big.png": saved(scene()), "small.png": saved(scene(400, 64)), "unlisted.png": b""}
    write_files(tmp_path, photos | {"list.csv": b"id;path\n1;big.png\n2;small.png\n3;gone.png\n"})
    options = "--save cutout,crop --format jpg --background black --max-size 48 --aspect 3:4"
    out = tmp_path / "out"
    predict(tmp_path / "list.csv", "--out", out, "--min-share", "0.1", *options.split())
    statuses = {"big.png": "ok", "small.png": "filtered", "gone.png": "failed"}
    assert rows_of(out).status.to_dict() == statuses
    sizes = {str(path.relative_to(out)): Image.open(path).size for path in out.glob("[cm]*/*")}
    assert sizes == {"cutouts/big.jpg": (48, 32), "crops/big.jpg": (36, 48)}
    assert Image.open(out / "cutouts/big.jpg").getpixel((47, 31)) == (0, 0, 0)


def test_a_glob_of_tars_on_s3(s3_url):
    for name, mode in ("0.tar", "w"), ("1.tar.gz", "w:gz"), ("other.tar", "w"):
        files.write_bytes(f"{s3_url}/shards/{name}", tar_of(SHARD, mode))
    predict(f"{s3_url}/shards/[0-9].*", "--out", f"{s3_url}/out", "--save", "crop", status=0)
    written = {
        found.name: files.read_bytes(found.url) for found in listing.walk(f"{s3_url}/out/tars")
    }
    assert list(written) == ["0.tar", "1.tar"]
    assert written["0.tar"] == written["1.tar"]
    assert set(members_of(written["0.tar"])) == {
        "000.crop.jpg",
        "000.json",
        "000.txt",
        "up.crop.jpg",
        "up.json",
    }
