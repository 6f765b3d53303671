"""A photo's COCO annotations, in place of the bytes of a mask's file."""

import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.decoding import MAX_PIXELS
from saliency_core.inputs.labels import Labels, Values

_START = '{"coco":'
_WRONG_SUM = "its runs do not add up to the photo's size"


def as_outlines(width: int, height: int, annotations: list[dict[str, Any]]) -> str:
    shapes = [[each.get("category_id"), each.get("segmentation")] for each in annotations]
    return json.dumps({"coco": [width, height, shapes]}, separators=(",", ":"))


def is_outlines(data: bytes) -> bool:
    return data.startswith(_START.encode())


def outlines_size(data: bytes) -> tuple[int, int]:
    width, height, _ = json.loads(data)["coco"]
    return width, height


def draw_outlines(data: bytes, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """The object and what is ignored. The numbers in `labels` are ids of categories."""
    width, height, shapes = json.loads(data)["coco"]
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise PictureError(f"Bad annotation: it gives the photo's size as {width}x{height}.")
    foreground, ignored = np.zeros((2, height, width), bool)
    try:
        for category, shape in shapes:
            if _names(labels.ignore, category):
                target = ignored
            elif not labels.foreground or _names(labels.foreground, category):
                target = foreground
            else:
                continue
            for region in _regions(shape, height, width):
                target |= region
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise PictureError(f"Bad annotation: {error}.") from None
    return foreground, ignored


def _names(values: Values, category: int) -> bool:
    return any(first <= int(category) <= last for first, last in values.ranges)


def _regions(shape: Any, height: int, width: int) -> Iterator[np.ndarray]:
    from pycocotools import mask as coco

    if not shape:
        raise ValueError("an object has a box and no outline")
    if isinstance(shape, dict):
        if list(shape["size"]) != [height, width]:
            raise ValueError("its runs are for another size than the photo's")
        plain = isinstance(shape["counts"], list)
        if plain and sum(shape["counts"]) != height * width:
            raise ValueError(_WRONG_SUM)
        encoded = [coco.frPyObjects(shape, height, width) if plain else shape]
    else:
        listed = shape if isinstance(shape[0], list) else [shape]
        # The library would take a polygon of two points for a box, and walk to any far point.
        polygons = [points for points in listed if len(points) >= 6]
        if not all((np.abs(points) < 10 * (height + width)).all() for points in polygons):
            raise ValueError("a polygon lies far outside the photo")
        encoded = coco.frPyObjects(polygons, height, width) if polygons else []
    for runs in encoded:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            region = coco.decode(runs)
        # Where compressed runs end early, the library leaves the rest as it found the memory.
        if runs is shape and coco.encode(region)["counts"].decode() != shape["counts"]:
            raise ValueError(_WRONG_SUM)
        yield region > 0
