"""A photo's objects as labels for other tools, in COCO's form or in YOLO's."""

import json
import shutil
import tempfile
import warnings
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import cv2
import numpy as np

from saliency_core.inputs.coco import PRODUCER
from saliency_core.io import files, urls
from saliency_core.io.failures import failing
from saliency_core.models.selection import name_rank
from saliency_core.rendering.results import Row
from saliency_core.rendering.subject import object_masks
from saliency_core.reports.escaping import csv_table

_VALIDATION_SHARE = 0.1
_OUTLINE_ERROR = 0.5
"""How far a polygon may lie from the outline, in pixels."""


class Labelled(NamedTuple):
    """One photo of an export."""

    file_name: str
    about: dict[str, Any]
    """Its size, and who made its labels."""
    objects: list[dict[str, Any]]


def provenance(row: Row, corrected: bool) -> dict[str, Any]:
    if corrected:
        return {"label_source": "correction", "score": 1.0}
    score = {} if row["confidence"] is None else {"score": row["confidence"]}
    return {"label_source": "model", "model": row["model"], **score}


def coco_labels(file_name: str, mask: np.ndarray, source: dict[str, Any]) -> Labelled:
    """Objects as run lengths, which keep their holes. Specks are noted with the photo."""
    from pycocotools import mask as coco

    def runs(region: np.ndarray) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            found = coco.encode(np.asfortranarray(region).view(np.uint8))
        return {"size": found["size"], "counts": found["counts"].decode()}

    specks, objects = mask > 127, []
    for region in object_masks(mask):
        specks &= ~region
        box = list(cv2.boundingRect(region.view(np.uint8)))
        area = int(np.count_nonzero(region))
        objects.append({"bbox": box, "area": area, "segmentation": runs(region), **source})
    about = {"width": mask.shape[1], "height": mask.shape[0], **source}
    return Labelled(file_name, about | ({"specks": runs(specks)} if specks.any() else {}), objects)


def write_coco(url: str, photos: Iterable[Labelled], name: str) -> None:
    """The images wait in a temporary file, so that any number fits."""
    head = {"info": {"description": PRODUCER}, "categories": [{"id": 1, "name": name}]}
    with _temporary() as images, files.open_write(url) as file:
        file.write(f'{json.dumps(head)[:-1]}, "licenses": [], "annotations": ['.encode())
        count = 0
        for number, (file_name, about, objects) in enumerate(photos, 1):
            _write_item(images, number, {"file_name": file_name, **about})
            for each in objects:
                count += 1
                _write_item(
                    file, count, {"image_id": number, "category_id": 1, "iscrowd": 0, **each}
                )
        file.write(b'\n], "images": [')
        images.seek(0)
        shutil.copyfileobj(images, file)
        file.write(b"\n]}\n")


def yolo_split(stem: str) -> str:
    """A photo stays in its split as the corpus grows."""
    return "val" if name_rank(stem) < _VALIDATION_SHARE else "train"


def yolo_lines(mask: np.ndarray) -> list[str]:
    """For each object: its class, and the x and y of its outline's corners, from 0 to 1."""
    lines = []
    for region in object_masks(mask):
        # At twice the size, the outline runs near the pixels' edges and not through their centres.
        left, top, width, height = cv2.boundingRect(region.view(np.uint8))
        doubled = region[top : top + height, left : left + width].repeat(2, 0).repeat(2, 1)
        outlines = cv2.findContours(
            doubled.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        outline = max(outlines[0], key=cv2.contourArea)
        fewer = cv2.approxPolyDP(outline, 2 * _OUTLINE_ERROR, closed=True)
        corners = ((fewer if len(fewer) >= 3 else outline)[:, 0] + 0.5) / 2 + (left, top)
        lines.append(" ".join(["0", *(f"{x:.6f}" for x in (corners / mask.shape[::-1]).ravel())]))
    return lines


def write_yolo(folder: str, photos: Iterable[Labelled], name: str) -> None:
    """Say who made each photo's labels, and write `data.yaml` last."""
    columns, splits = ("label_source", "model", "score"), set()
    with files.open_write(urls.join(folder, "labels.csv")) as file:
        file.write(csv_table([["file", *columns]]).encode())
        for file_name, about, _ in photos:
            splits.add(file_name.split("/")[1])
            file.write(csv_table([[file_name, *(about.get(x, "") for x in columns)]]).encode())
    # Ultralytics needs both, and of a few photos all may fall into one.
    train, val = (x if x in splits or not splits else min(splits) for x in ("train", "val"))
    quoted = json.dumps(name, ensure_ascii=False)
    text = f"train: images/{train}\nval: images/{val}\nnames:\n  0: {quoted}\n"
    files.write_bytes(urls.join(folder, "data.yaml"), text.encode())


def _write_item(file: IO[bytes], number: int, item: dict[str, Any]) -> None:
    file.write(f"{',' * (number > 1)}\n{json.dumps({'id': number, **item})}".encode())


def _temporary() -> IO[bytes]:
    with failing("write", "to the temporary folder (TMPDIR)"):
        return tempfile.TemporaryFile()
