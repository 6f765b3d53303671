"""Filtering on a source's own fields, and carrying its photos over, in every format."""

import json
from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import saliency_core
from corpora import InProcess, outputs, photo, put, rows, tar_of
from pictures import members_of, opened
from saliency_core.errors import UsageError
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import find_pairs
from saliency_flows.review import review

predict = import_module("saliency_flows.predict").predict
FIELDS = [
    {"score": 7, "width": 1, "tag": "007"},
    {"score": 4.5, "width": 2, "tag": "it's"},
    {"score": None, "width": 3, "tag": None},
]
PHOTOS = {f"{number}.jpg": photo(number) for number in range(3)}


def loose(folder):
    table = "Shoot\nFile;score;width;tag\n0.jpg;7;1;007\n1.jpg;4,5;2;it's\n2.jpg;;3;\n"
    put(folder, PHOTOS | {"t.csv": table.encode()})
    return {"metadata": folder / "t.csv"}


def tar(folder):
    stated = [{key: x for key, x in each.items() if x is not None} for each in FIELDS]
    about = {f"{n}.json": json.dumps(x).encode() for n, x in enumerate(stated)}
    put(folder, {"a.tar": tar_of(dict(sorted((PHOTOS | about).items())))})
    return {}


def parquet(folder):
    cells = [{"image": {"bytes": x, "path": name}} for name, x in PHOTOS.items()]
    folder.mkdir()
    table = pa.Table.from_pylist([x | y for x, y in zip(cells, FIELDS, strict=True)])
    pq.write_table(table, folder / "a.parquet")
    return {}


@pytest.fixture(params=[loose, tar, parquet])
def run(request, tmp_path):
    given = request.param(tmp_path / "in")

    def run(**options):
        flow = given if "source" in options.get("where", "") or "copy_fields" in options else {}
        folders = tmp_path / "in", tmp_path / "out"
        return predict(*folders, model="hs", options=options, cluster=InProcess(), **flow)

    return run


def column(tmp_path, name):
    return pq.read_table(tmp_path / "out/results")[name].to_pylist()


def test_a_filter_sees_the_fields_and_a_missing_one_is_null(run, tmp_path):
    run(save="none")
    for where, kept in {
        "source.score > 5 AND objects >= 0": [0],
        "source.Score IS NULL": [2],
        "source.tag LIKE '00%' OR source.tag = 'it''s'": [0, 1],
        "source.width = 2 AND width = 120": [1],
    }.items():
        assert run(where=where).computed == 0
        assert [n for n, x in enumerate(column(tmp_path, "status")) if x == "ok"] == kept
    assert run(where=where).reused == 3


def test_a_misspelt_field_is_refused_with_those_that_exist(run, tmp_path):
    for options in ({"where": "source.scoer > 5"}, {"copy_fields": "scoer"}):
        with pytest.raises(UsageError, match=r"no field scoer\. It has: .*score, width, tag"):
            run(**options)
    assert not outputs(tmp_path / "out")


def test_a_value_of_the_wrong_type_fails_its_photo(run):
    done = run(where="source.tag > 5")
    assert (done.failed, done.failures[0][1][:11]) == (2, "Wrong field")


def test_copied_fields_are_typed_columns_that_review_can_filter_on(run, tmp_path):
    run(copy_fields="score,width,tag")
    assert column(tmp_path, "score") == [7, 4.5, None]
    assert column(tmp_path, "tag") == ["007", "it's", None]
    assert (column(tmp_path, "source_width"), column(tmp_path, "width")) == ([1, 2, 3], [120] * 3)
    done = review(tmp_path / "out", tmp_path / "review", count=9, where="source.width = 2")
    assert [row["path"][-5:] for row in done.copied] == ["1.jpg"]
    run()
    assert "score" not in pq.read_table(tmp_path / "out/results").column_names
    with pytest.raises(UsageError, match="has not copied the field width"):
        review(tmp_path / "out", tmp_path / "review", count=9, where="source.width = 2")


def test_a_changed_row_of_metadata_redoes_only_its_photo(tmp_path):
    given = loose(tmp_path / "in") | {"options": {"where": "source.score > 5"}, "model": "hs"}
    predict(tmp_path / "in", tmp_path / "out", cluster=InProcess(), **given)
    given["metadata"].write_text(given["metadata"].read_text().replace("4,5", "5,5"))
    done = predict(tmp_path / "in", tmp_path / "out", cluster=InProcess(), **given)
    assert (done.computed, done.rendered, done.reused) == (0, 1, 2)
    assert sorted(outputs(tmp_path / "out")) == ["maps/0.png", "maps/1.png"]


def test_every_file_of_the_table_has_the_type_that_holds_all_values(tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_core.ledger.publishing.BUCKET_ROWS", 2)

    def add(number, about):
        members = {"0.jpg": photo(number), "0.json": json.dumps(about).encode()}
        corpus = put(tmp_path / "in", {f"{number}.tar": tar_of(members)})
        options = {"save": "none", "copy_fields": "exif.iso"}
        predict(corpus, tmp_path / "out", model="hs", options=options, cluster=InProcess())
        return {
            str(pq.read_schema(x).field("exif.iso").type) for x in tmp_path.glob("out/results/*")
        }

    assert [add(n, {"exif": {"iso": n}}) for n in range(5)] == [{"int64"}] * 5
    assert add(5, {"exif": None}) == {"int64"}
    assert add(6, {"exif": {"iso": 0.5}}) == {"double"}
    assert len(list(tmp_path.glob("out/results/*"))) == 4
    assert {row["exif.iso"] for row in rows(tmp_path / "out").values()} == {
        0,
        1,
        2,
        3,
        4,
        None,
        0.5,
    }


def test_a_dataframes_columns_are_its_fields():
    frame = pd.DataFrame({"jpg": [*PHOTOS.values()], "score": [7, 4.5, None]})
    found = saliency_core.add_columns(frame, "jpg", "hs", where="source.score > 5")
    assert list(found["status"]) == ["ok", "filtered", "filtered"]


@pytest.mark.parametrize("save", ["photo,mask", "photo,map,mask,crop,crop-mask"])
@pytest.mark.parametrize("form", [tar, parquet])
def test_with_its_photos_an_output_is_a_dataset_by_itself(tmp_path, form, save):
    form(tmp_path / "in")
    predict(
        tmp_path / "in", tmp_path / "out", model="hs", options={"save": save}, cluster=InProcess()
    )
    (written,) = tmp_path.glob("out/*/a.*")
    pairs = find_pairs(written).pairs
    assert [read_picture(pair.image.url) for pair in pairs] == [*PHOTOS.values()]
    for pair, data in zip(pairs, PHOTOS.values(), strict=True):
        assert np.array_equal(
            opened(read_picture(pair.mask.url)), saliency_core.detect(data, "hs").mask
        )


def test_the_photo_alone_gives_a_filtered_copy_of_a_tar(tmp_path):
    tar(tmp_path / "in")
    options = {"save": "photo", "where": "source.score > 5"}
    predict(tmp_path / "in", tmp_path / "out", model="hs", options=options, cluster=InProcess())
    assert sorted(members_of(outputs(tmp_path / "out")["tars/a.tar"])) == ["0.jpg", "0.json"]
