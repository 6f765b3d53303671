"""Which column of a Parquet file holds the photos, and in what form."""

import base64
import os
from importlib import import_module

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpora import InProcess, photo, put, rows
from pictures import disc, saved
from saliency_core.errors import UsageError
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import find_pairs
from saliency_flows.review import review
from services import saliency

predict = import_module("saliency_flows.predict").predict
PHOTOS = [photo(1), photo(2)]
MASKS = [saved(disc(120, 96)), saved(np.roll(disc(120, 96), 9))]


def cells(pictures):
    return [{"bytes": data, "path": f"{number}.jpg"} for number, data in enumerate(pictures)]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in/a.parquet"


@pytest.fixture
def run(file, tmp_path):
    def run(images=file, **given):
        return predict(images, tmp_path / "out", cluster=InProcess(), model="hs", **given)

    return run


def predicted(tmp_path):
    """The bytes of the photos that the rows were made from."""
    done = review(tmp_path / "out", folder := tmp_path / os.urandom(4).hex(), count=9)
    assert not done.failures
    return [path.read_bytes() for path in sorted((folder / "images").rglob("*.*"))]


@pytest.mark.parametrize("masks", ["mask", "mask_image", "segmentationMask", "mask.png", "target"])
def test_every_command_passes_over_a_column_of_masks(run, file, tmp_path, masks):
    pq.write_table(pa.table({masks: cells(MASKS), "source": cells(PHOTOS)}), file)
    run()
    assert predicted(tmp_path) == PHOTOS
    assert pq.read_table(tmp_path / "out/parquet/a.parquet")[masks].to_pylist() == cells(MASKS)
    pairs = find_pairs(file).pairs
    assert [read_picture(pair.image.url) for pair in pairs] == PHOTOS
    assert [read_picture(pair.mask.url) for pair in pairs] == MASKS


def test_masks_alone_are_predicted_only_when_named(run, file):
    pq.write_table(pa.table({"label": MASKS}), file)
    assert "seems to hold masks" in run().failures[0][1]
    assert run(image_column="label").computed == 2


def test_another_column_is_computed_and_the_same_one_is_not(run, file, tmp_path):
    others = [photo(8), photo(9)]
    pq.write_table(pa.table({"image": PHOTOS, "edited": others, "mask": MASKS}), file)
    assert (run().computed, run(image_column="image").computed) == (2, 0)
    assert (run(image_column="edited").computed, run(image_column="edited").reused) == (2, 2)
    assert predicted(tmp_path) == others
    assert "only image, edited, mask" in run(image_column="typo").failures[0][1]
    assert read_picture(find_pairs(file, image_column="edited").pairs[0].image.url) == others[0]
    with pytest.raises(UsageError, match="no column of pictures called typo"):
        find_pairs(file, image_column="typo")


def test_a_column_inside_a_struct_leaves_its_neighbours_in_the_output(file, tmp_path):
    data = [
        {"image": x, "text": "a", "depth": y} for x, y in zip(cells(PHOTOS), MASKS, strict=True)
    ]
    pq.write_table(pa.table({"data": data}), file)
    options = "--model", "hs", "--workers", 1, "--image-column", "data.image"
    saliency("predict", file, "--out", tmp_path / "out", *options)
    assert predicted(tmp_path) == PHOTOS
    kept = pq.read_table(tmp_path / "out/parquet/a.parquet")["data"].to_pylist()
    assert kept == [{"text": "a", "depth": mask} for mask in MASKS]


def test_pictures_are_found_after_any_number_of_nulls(run, file):
    pq.write_table(pa.table({"picture": [None] * 50 + PHOTOS}), file, row_group_size=20)
    done = run(file.parent)
    assert (done.computed, done.failed) == (2, 50)


UNREAD = {
    "lists of pictures": [[cell] for cell in cells(PHOTOS)],
    "base64 text": [base64.b64encode(data).decode() for data in PHOTOS],
    "as base64": [f"data:image/jpeg;base64,{base64.b64encode(PHOTOS[0]).decode()}"],
    "pixels that are not encoded": [{"origin": "a.jpg", "height": 2, "data": bytes(12)}],
    "holds pixels": [np.zeros((16, 16), int).tolist()],
}


@pytest.mark.parametrize("form", UNREAD)
def test_a_form_that_is_not_read_fails_by_name_and_says_what_it_holds(run, file, form):
    pq.write_table(pa.table({"image": UNREAD[form]}), file)
    for given in (file, file.parent):
        ((name, cause),) = run(given).failures
        assert name == "a.parquet"
        assert form in cause
        assert len(cause) < 200


def test_a_list_with_thumbnails_is_still_a_list(run, file):
    put(file.parent, {"a.jpg": PHOTOS[0]})
    pq.write_table(pa.table({"path": ["a.jpg"], "thumbnail": UNREAD["base64 text"][:1]}), file)
    assert run().computed == 1


def test_rows_with_only_a_path_read_the_file_beside_and_notice_its_change(run, file, tmp_path):
    put(file.parent, {"p/0.jpg": PHOTOS[0], "p/1.jpg": PHOTOS[1], "m.png": MASKS[0]})
    outside = put(tmp_path, {"secret.jpg": photo(5)}) / "secret.jpg"
    paths = ["p/0.jpg", "p/1.jpg", "p/gone.jpg", "../secret.jpg", str(outside)]
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    photos, masks = (pa.array([{"path": x} for x in y], kind) for y in (paths, ["m.png"] * 5))
    pq.write_table(pa.table({"image": photos, "mask": masks}), file)
    assert (run().computed, run().computed) == (2, 0)
    assert [row["status"] for row in rows(tmp_path / "out").values()].count("failed") == 3
    put(file.parent, {"p/1.jpg": photo(7)})
    run()
    assert predicted(tmp_path) == [PHOTOS[0], photo(7)]
    pair = next(x for x in find_pairs(file).pairs if x.name == "p/1")
    assert (read_picture(pair.image.url), read_picture(pair.mask.url)) == (photo(7), MASKS[0])


def test_a_folder_from_save_to_disk_is_told_what_to_do(run, tmp_path):
    import datasets

    features = datasets.Features({"image": datasets.Image()})
    datasets.Dataset.from_dict({"image": cells(PHOTOS)}, features).save_to_disk(tmp_path / "saved")
    assert "load_from_disk(FOLDER).to_parquet" in run(tmp_path / "saved").failures[0][1]
    with pytest.raises(UsageError, match="to_parquet"):
        find_pairs(tmp_path / "saved")
