"""Predict once; then choose, render and correct without the model."""

import gzip
import io
import shutil
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from corpora import InProcess, identities, numbered, outputs, photo, put, rows, tar_of
from pictures import members_of, opened, saved
from saliency_core.errors import UsageError
from saliency_core.inputs import content
from saliency_core.io import files
from saliency_core.io.parts import list_parts, to_parquet, write_part
from saliency_core.ledger.writer import ShardWriter
from saliency_flows.review import review
from saliency_flows.steps import estimate
from saliency_flows.tasks import models as model_jobs
from saliency_flows.tasks import tars as tar_jobs

predict = import_module("saliency_flows.predict").predict
SAMPLES = {"t.tar": "t.tar/{}.jpg", "z.tgz": "z.tgz/{}.jpg", "p.parquet": "p.parquet/{}.jpg"}


def parquet_of(photos, **columns):
    cells = [{"bytes": data, "path": name} for name, data in photos.items()]
    pq.write_table(pa.table({"image": cells, **columns}), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


def three(first):
    return {f"{name}.jpg": photo(first + n) for n, name in enumerate("abc")}


@pytest.fixture
def corpus(tmp_path):
    """13 photos: four loose ones, and three in each kind of archive."""
    archives = {"t.tar": tar_of(three(10)), "z.tgz": gzip.compress(tar_of(three(20)))}
    archives["p.parquet"] = parquet_of(three(30), n=[0, 1, 2])
    return put(tmp_path / "corpus", numbered(4) | archives)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(corpus, out):
    def run(images=corpus, out=out, **given):
        flow = {
            key: given.pop(key) for key in ("limit", "corrections", "root", "prune") if key in given
        }
        done = predict(images, out, cluster=InProcess(), model="hs", options=given, **flow)
        return done.computed, done.rendered, done.reused, done.failed

    return run


@pytest.fixture
def assert_fresh(run, out, tmp_path):
    def check(**given):
        shutil.rmtree(fresh := tmp_path / "fresh", ignore_errors=True)
        run(out=fresh, **given)
        assert (outputs(out), rows(out)) == (outputs(fresh), rows(fresh))

    return check


@contextmanager
def no_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_jobs, "cached_model", None)
        yield


def test_no_option_runs_the_model_again_and_the_bytes_are_a_fresh_runs(run, out, assert_fresh):
    assert run(save="none") == (13, 0, 0, 0)
    assert (outputs(out), {row["status"] for row in rows(out).values()}) == ({}, {"ok"})
    for options in (
        {"save": "map,mask,cutout,crop", "aspect": "1:1,16:9"},
        {"save": "map,mask,cutout,crop", "trim": 0.05, "size": 64, "where": "path LIKE '%b.jpg'"},
    ):
        with no_model():
            assert run(**options) == (0, 13, 0, 0)
            assert run(**options) == (0, 0, 13, 0)
        assert_fresh(**options)
    chosen = [path for path, row in rows(out).items() if row["status"] == "ok"]
    assert sorted(chosen) == sorted(name.format("b") for name in SAMPLES.values())
    before = identities(out)
    assert run(save="none") == (0, 13, 0, 0)
    assert identities(out) == before


def test_photos_that_a_filter_drops_are_not_read(run, corpus, monkeypatch, assert_fresh):
    run(loose := f"{corpus}/*.jpg", save="none")
    read, original = [], content._read
    monkeypatch.setattr(content, "_read", lambda x, y: read.append(x.name) or original(x, y))
    options = {"save": "crop", "where": "path = '002.jpg' AND status = 'ok'"}
    assert run(loose, **options) == (0, 4, 0, 0)
    assert read == ["002.jpg"]
    assert_fresh(images=loose, **options)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("object = 1", "objects"),
        ("objects = 1; DROP TABLE x", "more than one"),
        ("objects = ", "syntax"),
        ("objects", "not true or false"),
        ("objects = 'one'", "convert"),
        ("path IN (FROM 'list.csv')", "no query"),
        ("width > avg(width)", "aggregate"),
        ("random() < 0.1", "md5_number"),
        ("crop IS NULL", "before pictures"),
        ("confidence > 0.5", "no confidence"),
        ("st_area(path) > 0", "st_area"),
    ],
)
def test_a_wrong_filter_is_refused_before_any_work(run, out, where, message):
    with pytest.raises(UsageError, match=message):
        run(where=where)
    assert not out.exists()


def test_predictions_end_in_few_files_and_damage_costs_only_time(run, corpus, out, assert_fresh):
    put(corpus, numbered(18))
    run(save="none")
    index, pack = sorted((out / ".saliency/kept").iterdir())
    assert (index.suffix, pack.suffix) == (".index", ".pack")
    assert run(save="map") == (0, 27, 0, 0)
    data = bytearray(pack.read_bytes())
    data[100] ^= 1
    pack.write_bytes(data)
    assert run(save="map", max_size=50) == (1, 26, 0, 0)
    assert run(save="map", max_size=40) == (0, 27, 0, 0)
    assert_fresh(save="map", max_size=40)
    shutil.rmtree(out / ".saliency/kept")
    assert run(save="map", max_size=40) == (0, 0, 27, 0)
    assert run() == (27, 0, 0, 0)
    for path in [*corpus.iterdir()]:
        path.unlink()
    run(put(corpus, {"new.jpg": photo(40)}), prune=True)
    assert sum(path.stat().st_size for path in (out / ".saliency/kept").iterdir()) < len(data) / 5


def test_a_changed_photo_is_not_rendered_from_its_old_prediction(run, corpus, assert_fresh):
    run(put(corpus, {"x.bmp": photo(40, "BMP")}))
    put(corpus, {"x.bmp": photo(41, "BMP"), "p.parquet": parquet_of(three(42))})
    assert run(max_size=50) == (4, 10, 0, 0)
    assert_fresh(max_size=50)


def test_ledger_parts_without_the_newer_columns_are_read(run, out):
    run()
    before = rows(out)
    for part in list_parts(folder := str(out / ".saliency/ledger")):
        table = pq.read_table(part.url).drop_columns(["kept", "given", "limited", "partly_kept"])
        older = pa.struct(list(table["result"].type)[:-5])
        table = table.drop_columns("result").append_column("result", table["result"].cast(older))
        files.remove(part.url)
        write_part(folder, part.number, part.kind, to_parquet(table))
    shutil.rmtree(out / "results")
    assert run() == (0, 0, 13, 0)
    assert rows(out)["000.jpg"]["object_boxes"] is None
    assert rows(out)["000.jpg"]["centroid_x"] == before["000.jpg"]["centroid_x"]
    assert run(max_size=50) == (13, 0, 0, 0)


def test_a_limit_is_spread_and_kept(run, out, assert_fresh):
    assert run(limit=7) == (7, 0, 0, 0)
    assert len(rows(out)) == 7
    assert {row["shard"] for row in rows(out).values()} == {None, *SAMPLES}
    assert run(limit=2)[0] == 2
    assert len(rows(out)) == 9
    assert run()[0] == 4
    assert_fresh()
    with no_model():
        assert run(limit=5, max_size=50)[:2] == (0, 5)
    assert len(rows(out)) == 13


def test_a_dry_run_changes_nothing_and_foretells_the_run(run, corpus, out, monkeypatch):
    def everything():
        return {x: x.stat().st_mtime_ns for x in out.rglob("*")}

    monkeypatch.setattr(estimate, "Cluster", InProcess)
    run(save="none")
    (corpus / "003.jpg").unlink()
    put(corpus, {"new.jpg": photo(40)})
    before, given = everything(), {"model": "hs", "prune": True, "dry_run": True}
    found = predict(corpus, out, cluster=InProcess(), **given).estimate
    assert everything() == before
    assert (found.with_model, found.pruned) == (1, 1)
    assert run(prune=True) == (1, 12, 0, 0)
    loose = predict(f"{corpus}/*.jpg", out / "new", cluster=InProcess(), **given).estimate
    assert loose.picture_bytes == sum(x.stat().st_size for x in (out / "maps").iterdir())
    assert not (out / "new").exists()


def test_the_tables_paths_are_a_list_of_inputs(run, corpus, out, tmp_path):
    run(save="none")
    wanted = ["001.jpg", *(name.format("b") for name in SAMPLES.values()), "t.tar/c.jpg"]
    pq.write_table(
        pa.table({"path": [*wanted, "t.tar/b.jpg"]}), listed := tmp_path / "keep.parquet"
    )
    with no_model():
        assert run(listed, root=corpus) == (0, 5, 0, 0)
        assert run(listed, root=corpus) == (0, 0, 5, 0)
        assert sorted(rows(out)) == sorted(wanted)
        assert list(members_of(outputs(out)["tars/z.tar"])) == ["b.map.png", "b.json"]
        assert pq.read_table(out / "parquet/p.parquet")["n"].to_pylist() == [1]
        assert run() == (0, 12, 1, 0)
    put(corpus, {"keep.txt": b"t.tar/a.jpg\nt.tar/typo.jpg\n"})
    assert run(corpus / "keep.txt", other := tmp_path / "other") == (1, 0, 0, 1)
    assert rows(other)["t.tar/typo.jpg"]["error"].startswith("No such sample")


def test_reviewed_masks_take_the_models_place(run, corpus, out, assert_fresh):
    run(save="mask")
    model_rows, dataset = rows(out), corpus / "review"
    first = review(out, dataset, count=2)
    assert len(review(out, dataset, count=99).copied) == 11
    assert len(first.copied) == 2
    assert (dataset / "images/p/b.jpg").read_bytes() == photo(31)
    assert (dataset / "images/z/c.jpg").read_bytes() == photo(22)

    shutil.rmtree(dataset / "masks")
    mask = np.zeros((96, 120), np.uint8)
    mask[10:40, 20:80] = 255
    as_edited = saved(Image.fromarray(mask).convert("RGBA"))
    halved = saved(mask[::2, ::2])
    put(dataset / "masks", {"001.png": as_edited, "t/a.png": halved, "p/b.png": saved(mask)})
    put(dataset / "masks", {"002.png": saved(mask[:50])})
    before, options = identities(dataset), {"save": "mask", "corrections": dataset}
    with no_model():
        assert run(**options) == (0, 7, 5, 1)
    assert identities(dataset) == before
    assert (
        rows(out)["002.jpg"]["error"] == "Wrong correction: it is 120×50, and the photo is 120×96."
    )
    corrected = {path: row for path, row in rows(out).items() if row["corrected"]}
    assert sorted(corrected) == ["001.jpg", "p.parquet/b.jpg", "t.tar/a.jpg"]
    for row in corrected.values():
        (found,) = row["object_boxes"]
        assert list(found.values()) == [20, 10, 80, 40, pytest.approx(1800, abs=4)]
    assert np.array_equal(opened(outputs(out)["masks/001.png"]), mask)

    put(dataset / "masks", {"002.png": saved(mask)})
    assert run(**options) == (0, 1, 12, 0)
    assert_fresh(**options)
    shutil.rmtree(dataset)
    with no_model():
        run(save="mask", corrections="none")
    assert rows(out) == model_rows
    with pytest.raises(UsageError, match="writes into"):
        run(corrections=out)
    with pytest.raises(UsageError, match="writes into"):
        review(out, out, count=1)


def test_review_finds_a_corpus_that_has_moved_only_with_its_root(run, corpus, out, tmp_path):
    run(save="none")
    moved, where = corpus.rename(tmp_path / "moved"), "shard = 't.tar'"
    assert "--root" in review(out, tmp_path / "a", count=1).failures[0][1]
    done = review(out, tmp_path / "b", count=9, where=where, root=moved)
    assert sorted(row["key"] for row in done.copied) == ["a", "b", "c"]


def test_a_parquet_file_resumes_and_keeps_what_is_not_ours(
    run, corpus, out, monkeypatch, assert_fresh
):
    def stop(*_):
        raise KeyboardInterrupt

    put(corpus, {"p.parquet": parquet_of(numbered(5) | {"bad.jpg": b"no photo"})})
    put(corpus, {"cut.parquet": parquet_of(three(1))[:-20]})
    with monkeypatch.context() as patch:
        patch.setattr(ShardWriter, "stream", stop)
        with pytest.raises(KeyboardInterrupt):
            run(files := f"{corpus}/*.parquet")
    with no_model():
        assert run(files) == (0, 0, 5, 2)
    assert rows(out)["cut.parquet"]["error"].startswith("Damaged Parquet file")
    assert_fresh(images=files)
    put(out, {"parquet/p.parquet": b"mine"})
    assert run(files, max_size=50)[3] == 2
    assert outputs(out) == {"parquet/p.parquet": b"mine"}


def test_a_remote_parquet_file_is_downloaded_once(run, corpus, out, s3_url, monkeypatch):
    files.write_bytes(f"{s3_url}/in/p.parquet", (corpus / "p.parquet").read_bytes())
    opened_urls, original = [], tar_jobs.open_archive
    monkeypatch.setattr(
        tar_jobs, "open_archive", lambda *x: opened_urls.append(x[1]) or original(*x)
    )
    assert run(f"{s3_url}/in", remote := f"{s3_url}/out", save="none") == (3, 0, 0, 0)
    assert run(f"{s3_url}/in", remote) == (0, 3, 0, 0)
    assert run(f"{s3_url}/in", remote) == (0, 0, 3, 0)
    assert len(opened_urls) == 2
    run(corpus / "p.parquet")
    assert files.read_bytes(f"{remote}/parquet/p.parquet") == outputs(out)["parquet/p.parquet"]
