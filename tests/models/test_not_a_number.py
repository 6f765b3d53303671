"""NaN or infinity from any network is a failed photo, never a map."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from saliency_core import load_model
from saliency_core.errors import PictureError
from saliency_core.inputs.photos import as_pixels
from saliency_core.models.extraction import Extractor
from saliency_core.models.storage import save_model
from services import saliency

RELEASED = Path(__file__).parents[1] / "released/format-1"
PHOTO = RELEASED / "inputs/nightly/cat.jpg"


@pytest.fixture
def model():
    return load_model(RELEASED / "model", "cpu")


def test_a_head_that_gives_nan_fails_the_photo(model, tmp_path):
    arrays = model.head_arrays | {"edges.bias": np.float32([0, 0, 0, np.nan])}
    save_model(replace(model, head_arrays=arrays), tmp_path / "model")
    saliency("predict", PHOTO, "--model", "model", "--out", "out", cwd=tmp_path, status=3)
    (row,) = pq.read_table(tmp_path / "out/results").to_pylist()
    assert row["status"] != "ok"
    assert row["error"].startswith("Not a number")
    assert not list(tmp_path.glob("out/maps/*"))


def test_a_regressor_that_gives_nan_gives_no_map(model):
    model.forest.number[model.forest.feature < 0] = np.nan
    with pytest.raises(PictureError, match="Not a number"):
        model.predict(PHOTO)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["to_neighbours", "to_border", "token_scales"])
def test_one_bad_number_from_the_backbone_is_not_stored(model, name, value):
    extractor = Extractor(model.recipe, "cpu")
    prepared = extractor.prepare(as_pixels(PHOTO), keep_tokens=True)
    (deep,) = extractor.deep([prepared.for_device])
    assert np.isfinite(extractor.finish(prepared.for_finish, deep)["photo/rows"]).all()
    getattr(deep[0], name).flat[-1] = value
    with pytest.raises(PictureError, match="Not a number"):
        extractor.finish(prepared.for_finish, deep)
