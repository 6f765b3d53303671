"""A folder of photos and masks, stored in the ways of large datasets."""

import io
import json
import shutil
import tarfile
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def loose_pairs(dataset):
    photos = sorted((dataset / "images").iterdir())
    return [(photo, dataset / "masks" / f"{photo.stem}.png") for photo in photos]


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return path


def as_tars(dataset, folder, suffix=".tar"):
    """Two tars. Each sample's `side` says which."""
    for number in range(2):
        members = {}
        for photo, mask in loose_pairs(dataset)[number::2]:
            members[photo.name] = photo.read_bytes()
            members[f"{photo.stem}.mask.png"] = mask.read_bytes()
            members[f"{photo.stem}.json"] = json.dumps({"side": number}).encode()
        write_tar(folder / f"{number:05d}{suffix}", members)
    return folder


def as_parquet(dataset, folder):
    rows = [
        {
            "image": {"bytes": photo.read_bytes(), "path": photo.name},
            "label": {"bytes": mask.read_bytes(), "path": None},
            "side": number % 2,
        }
        for number, (photo, mask) in enumerate(loose_pairs(dataset))
    ]
    (folder / "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "data" / "test-00000.parquet", 2)
    return folder


def as_coco(dataset, folder):
    """As CVAT exports masks: plain runs, down the columns."""
    shutil.copytree(dataset / "images", folder / "images" / "default")
    images, annotations = [], []
    for number, (photo, path) in enumerate(loose_pairs(dataset)):
        mask = np.array(Image.open(path).convert("L")) > 128
        counts = [len(list(run)) for _, run in groupby([False, *mask.T.ravel().tolist()])]
        runs = {"size": mask.shape, "counts": [counts[0] - 1, *counts[1:]]}
        size = {"height": mask.shape[0], "width": mask.shape[1]}
        images.append({"id": number, "file_name": photo.name, "side": number % 2, **size})
        annotations.append({"image_id": number, "category_id": 0, "segmentation": runs})
    export = {"categories": [{"id": 0, "name": "x"}], "images": images, "annotations": annotations}
    (folder / "annotations").mkdir()
    (folder / "annotations" / "instances_default.json").write_text(json.dumps(export))
    return folder


def as_compressed_tars(dataset, folder):
    return as_tars(dataset, folder, ".tar.gz")


FORMS = (as_tars, as_compressed_tars, as_parquet, as_coco)
