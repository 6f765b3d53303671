"""The Python API gives what the command writes."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageFile

import saliency_core
from corpora import photo, put
from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.pillow_settings import pillow_settings
from saliency_core.models import loading
from saliency_core.models.storage import save_model
from services import TESTS, saliency

PORTRAIT = TESTS / "rendering/data/portrait.jpg"


def test_a_detection_is_what_the_command_writes(tmp_path):
    options = ("--aspect", "1:1,4:5", "--trim", "0.05", "--size", "300", "--background", "white")
    saliency("predict", PORTRAIT, "--out", tmp_path, "--save", "map,mask,cutout,crop", *options)
    found = saliency_core.detect(
        PORTRAIT.read_bytes(), aspect="1:1,4:5", trim=0.05, size=300, background="white"
    )
    (row,) = pq.read_table(tmp_path / "results").to_pylist()
    for kind in ("map", "mask", "cutout", "crop"):
        assert found.encode(kind) == (tmp_path / row[kind]).read_bytes()
    assert found.encode("crop", "8:10") == (tmp_path / "crops/4x5/portrait.jpg").read_bytes()
    assert np.array_equal(found.cutout, Image.open(tmp_path / "cutouts/1x1/portrait.png"))
    assert (found.cutout.size, found.cutout.getpixel((0, 0))) == ((300, 300), (255, 255, 255))
    row["shapes"] = [shape | {"crop": None, "cutout": None} for shape in row["shapes"]]
    assert found.row == {name: row[name] for name in found.row}
    assert 0.05 < found.row["salient_share"] < 0.9
    assert sum(x.stat().st_size for x in (tmp_path / ".saliency/kept").iterdir()) < 10_000


def test_a_model_takes_bytes_and_files(tmp_path):
    model, path = saliency_core.load_model("hs"), put(tmp_path, {"a.jpg": photo(1)}) / "a.jpg"
    expected, just_written = model.predict(path), io.BytesIO()
    just_written.write(photo(1))
    with path.open("rb") as file:
        for given in (photo(1), bytearray(photo(1)), file, just_written, {"bytes": photo(1)}):
            assert np.array_equal(model.assess(given).map, expected)
    with path.open() as text:
        for wrong in (b"no photo", None, text, tmp_path / "gone.jpg"):
            with pytest.raises(PictureError):
                model.predict(wrong)


def test_columns_are_added_to_pandas_and_dask_with_one_model(tmp_path, monkeypatch):
    loads, load = [], loading.load_model
    monkeypatch.setattr(loading, "load_model", lambda *x: loads.append(x) or load(*x))
    loading._loaded.cache_clear()
    contents = {"a.jpg": photo(1), "bad.jpg": b"junk", "c.jpg": photo(2)}
    put(tmp_path, contents)
    frame = pd.DataFrame({"file": [str(tmp_path / x) for x in contents]}, index=[7, 7, 9])
    frame["jpg"] = pd.array(list(contents.values()), pd.ArrowDtype(pa.binary()))

    by_path = saliency_core.add_columns(frame, "file", "hs", save="crop")
    lazy = saliency_core.add_columns(dd.from_pandas(frame, npartitions=2), "jpg", "hs", save="crop")
    by_bytes = lazy.compute()
    assert list(by_path["status"]) == ["ok", "failed", "ok"]
    added = by_path.columns[2:]
    pd.testing.assert_frame_equal(by_bytes[added], by_path[added])
    assert by_path["width"].tolist() == [120, pd.NA, 120]
    found = saliency_core.detect(photo(2), "hs")
    assert by_path.loc[9, "crop"] == found.encode("crop")
    assert by_path.loc[9, "object_boxes"] == found.row["object_boxes"]
    assert (len(loads), list(frame.columns)) == (1, ["file", "jpg"])
    with pytest.raises(UsageError, match="prefix"):
        saliency_core.add_columns(by_path, "file", "hs")
    assert "new_width" in saliency_core.add_columns(by_path, "file", "hs", prefix="new_")


def test_a_model_that_is_trained_again_takes_the_old_ones_place(tmp_path):
    first = saliency_core.load_model("fast", "cpu")
    second = replace(first, recipe=first.recipe.model_copy(update={"name": "retrained"}))
    frame = pd.DataFrame({"photo": [b"no picture"]})  # its row names the model all the same
    for model in (first, second):
        save_model(model, tmp_path)
        for given in (frame, dd.from_pandas(frame, npartitions=1)):
            found = saliency_core.add_columns(given, "photo", tmp_path)["model"]
            assert list(found) == [model.id]
    assert first.id != second.id


def test_the_programs_settings_of_pillow_are_left_as_they_were(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 50_000)
    with pytest.raises(PictureError, match="Truncated"):
        saliency_core.detect(photo(1, "PNG")[:900], "hs")
    assert (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS) == (True, 50_000)
    with pillow_settings(1), ThreadPoolExecutor() as other_thread:
        assert other_thread.submit(bool, ImageFile.LOAD_TRUNCATED_IMAGES).result()
