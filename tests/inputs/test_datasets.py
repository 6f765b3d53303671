import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packed import FORMS, as_tars, write_tar
from pictures import disc, saved, scene, write_files
from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.content import read_photos
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_checks import check_masks
from saliency_core.inputs.masks import decode_labelled
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import check_pair, distinct_names, find_pairs
from support import copy_pairs

PHOTO, MASK = saved(scene(20, 30), "JPEG"), saved(disc(20, 30))


def contents(pairing):
    photos = read_photos([pair.image for pair in pairing.pairs])
    return [
        (pair.name, photo.digest, decode_labelled(read_picture(pair.mask.url), Labels()).digest())
        for pair, photo in zip(pairing.pairs, photos, strict=True)
    ]


def names(pairing):
    return [pair.name for pair in pairing.pairs]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_pairs_of_the_loose_files(tmp_path, form):
    loose = copy_pairs("duts-val", 5, tmp_path / "loose")
    found = find_pairs(form(loose, tmp_path / "packed"))
    assert contents(found) == contents(find_pairs(loose))
    assert [check_pair(pair) for pair in found.pairs] == [None] * 5
    assert check_masks(found.pairs) == []


def test_tars_are_named_by_file_pattern_or_range(tmp_path):
    tars = as_tars(copy_pairs("duts-val", 3, tmp_path / "loose"), tmp_path / "tars")
    for location, count in ("00001.tar", 1), ("*.tar", 3), ("{00000..00001}.tar", 3):
        assert len(find_pairs(tars / location).pairs) == count
    assert len(find_pairs(images=tmp_path / "loose/images", masks=tars).pairs) == 3
    with pytest.raises(UsageError, match=r"no file at .*00002\.tar"):
        find_pairs(tars / "{00000..00002}.tar")


def test_which_members_of_a_tar_are_the_mask(tmp_path):
    members = {
        **{"a.jpg": PHOTO, "a.png": MASK},
        **{"b.jpg": PHOTO, "b.mask.png": b"predicted", "b.input.mask.png": MASK},
        **{"v1.2.jpg": PHOTO, "v1.2.mask.png": MASK, "v1.3.jpg": PHOTO, "v1.3.mask.png": MASK},
        **{"lone.jpg": PHOTO, "spare.mask.png": MASK},
    }
    found = find_pairs(write_tar(tmp_path / "x.tar", members))
    assert names(found) == ["a", "b", "v1.2", "v1.3"]
    assert {read_picture(pair.mask.url) for pair in found.pairs} == {MASK}
    assert (found.without_mask, found.without_image) == (["lone.jpg"], ["spare.png"])


def test_keys_that_repeat_take_their_tars_names_and_a_damaged_tar_is_a_failure(tmp_path):
    for name in "ab":
        write_tar(tmp_path / f"{name}.tar", {"0.jpg": PHOTO, "0.mask.png": MASK})
    assert names(find_pairs(tmp_path)) == ["a/0", "b/0"]
    (tmp_path / "b.tar").write_bytes(b"no tar")
    whole, damaged = find_pairs(tmp_path).pairs
    assert (check_pair(whole), damaged.name) == (None, "b.tar")
    assert "Damaged tar" in check_pair(damaged)


def test_parquet_rows_without_names_or_masks(tmp_path):
    table = pa.table({"jpg": [PHOTO] * 3, "mask": [MASK, None, MASK], "id": [1, 1, 2]})
    pq.write_table(table, tmp_path / "train-0.parquet")
    found = find_pairs(tmp_path)
    assert names(found) == ["000000000", "000000002"]
    assert len(found.without_mask) == 1
    pq.write_table(table, tmp_path / "test-0.parquet")
    with pytest.raises(UsageError, match="several splits"):
        find_pairs(tmp_path)
    assert len(find_pairs(tmp_path / "test-*.parquet").pairs) == 2


def coco(folder, *shapes, file_name="x.jpg"):
    images = [
        {"id": number, "file_name": name, "width": 30, "height": 20}
        for number, name in enumerate([file_name, "unlabelled.jpg"])
    ]
    annotations = [{"image_id": 0, "category_id": c, "segmentation": s} for c, s in shapes]
    export = json.dumps({"images": images, "annotations": annotations}).encode()
    photos = {"images/x.jpg": PHOTO, "images/unlabelled.jpg": PHOTO}
    return find_pairs(write_files(folder, photos | {"result.json": export}))


@pytest.mark.parametrize("file_name", ["x.jpg", "images\\x.jpg", "../../media/upload/3/x.jpg"])
def test_coco_polygons_by_category(tmp_path, file_name):
    left, right = [[2, 2, 12, 2, 12, 8, 2, 8]], [[10, 4, 20, 4, 20, 9, 10, 9], [1, 1, 5, 5]]
    found = coco(tmp_path, (0, left), (7, right), file_name=file_name)
    assert (names(found), found.without_mask) == (["x"], ["unlabelled.jpg"])
    first, second = np.zeros((2, 20, 30), bool)
    first[2:8, 2:12] = second[4:9, 10:20] = True
    data = read_picture(found.pairs[0].mask.url)
    assert np.array_equal(decode_labelled(data, Labels()).foreground, first | second)
    assert np.array_equal(decode_labelled(data, Labels.parse(0)).foreground, first)
    assert np.array_equal(decode_labelled(data, Labels.parse(ignore=7)).ignored, second)


def test_coco_that_gives_no_mask_says_why(tmp_path):
    with pytest.raises(UsageError, match="only boxes"):
        coco(tmp_path, (1, []))
    for shape in [], {"size": [20, 30], "counts": [5, 5]}, {"size": [20, 30], "counts": "zzzz0"}:
        (pair,) = coco(tmp_path, (1, [[1, 1, 9, 1, 9, 9]]), (1, shape)).pairs
        with pytest.raises(PictureError, match="Bad annotation"):
            decode_labelled(read_picture(pair.mask.url), Labels())
    (tmp_path / "result.json").write_text('{"images": [')
    with pytest.raises(UsageError, match="not whole COCO JSON"):
        find_pairs(tmp_path)


def test_several_datasets_keep_their_pairs_apart(tmp_path):
    sets = [
        write_files(tmp_path / name / "train", {"images/x.jpg": PHOTO, "masks/x.png": MASK})
        for name in "ab"
    ]
    assert names(find_pairs(sets)) == ["a-train/x", "b-train/x"]
    assert distinct_names(["/d/cars/shards/*.tar", "/d/SOD", "/d/val-{0..3}.tar"]) == [
        "cars",
        "SOD",
        "val",
    ]
    with pytest.raises(UsageError, match="twice"):
        find_pairs([sets[0], sets[0]])
