"""The three jobs of docs/training-data.md, run as they stand there."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from skimage import data

from corpora import put, rows
from pictures import padded_sample, saved, tar_of
from services import TESTS, saliency

TEXT = (TESTS.parent / "docs/training-data.md").read_text()
CROPS, EXPORT, CORRECT, SHOP = re.findall(r"```sh\n(.*?)```", TEXT, re.S)
(LOADER,) = re.findall(r"```python\n(.*?)```", TEXT, re.S)


@pytest.fixture(scope="module")
def photos():
    return {
        name: Image.fromarray(getattr(data, name)()).reduce(2) for name in ("chelsea", "coffee")
    }


def run(commands, folder):
    for line in commands.replace("\\\n", "").splitlines():
        saliency(*shlex.split(line)[1:], "--workers", 1, cwd=folder)


def test_tars_become_filtered_crops_and_masks_in_a_loader(tmp_path, photos):
    members = {}
    for key, score in enumerate((6.5, 2, None, 7)):
        members |= padded_sample(f"{key:09d}", photos["chelsea"], 256)
        about = json.loads(members[f"{key:09d}.json"]) | {"aesthetic": score}
        members[f"{key:09d}.json"] = json.dumps(about).encode()
    run(CROPS, put(tmp_path, {"shards/00000.tar": tar_of(members)}))
    printed = subprocess.check_output([sys.executable, "-c", LOADER], cwd=tmp_path, text=True)
    assert printed == "torch.Size([2, 3, 256, 256]) torch.Size([2, 1, 256, 256])\n"
    assert [row["aesthetic"] for row in rows(tmp_path / "crops").values()] == [6.5, 2, None, 7]


def test_a_folder_goes_to_coco_and_comes_back_as_corrections(tmp_path, photos):
    run(EXPORT, put(tmp_path, {f"photos/{x}.jpg": saved(y, "JPEG") for x, y in photos.items()}))
    before = rows(tmp_path / "out")
    run(CORRECT, tmp_path)
    for path, row in rows(tmp_path / "out").items():
        assert (row["corrected"], row["salient_share"]) == (True, before[path]["salient_share"])


def test_a_product_comes_out_at_the_exact_size_on_white(tmp_path, photos):
    run(SHOP, put(tmp_path, {"products/cup.jpg": saved(photos["coffee"], "JPEG")}))
    picture = np.asarray(Image.open(tmp_path / "shop/cutouts/cup.jpg"))
    assert picture.shape == (1350, 1080, 3)
    assert picture[:50].min() > 250 > picture[675, 540].mean()
