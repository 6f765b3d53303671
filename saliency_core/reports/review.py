"""The most doubtful photos of an output folder, with their masks, as a dataset to correct."""

from dataclasses import dataclass, field

import cv2
import numpy as np
import pyarrow.compute as pc

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.inputs.decoding import decode
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.names import READABLE, split_suffix
from saliency_core.inputs.photos import Photo, decode_photo
from saliency_core.inputs.sources import among_outputs, list_pictures
from saliency_core.inputs.strips import whole
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.rendering import kept
from saliency_core.rendering.encoding import encode_png
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import Renderer
from saliency_core.rendering.results import Locate, Located, Row, read_results
from saliency_core.rendering.subject import binarise
from saliency_core.rendering.where import check_where, matching
from saliency_core.reports.doubt import Lowest, doubt


@dataclass
class Review:
    copied: list[Row] = field(default_factory=list)
    """The most doubtful first."""
    earlier: int = 0
    """The masks that the dataset held already."""
    failures: list[tuple[str, str]] = field(default_factory=list)


def check_review(out: str, dataset: str, where: str | None) -> None:
    if where is not None:
        check_where(where, before_pictures=False)
    if among_outputs(urls.join(dataset, "masks"), out):
        raise UsageError(f"`predict` writes into {urls.display(dataset)}. Choose another --out.")


def write_review(out: str, dataset: str, count: int, where: str | None, locate: Locate) -> Review:
    """A mask that is there already may have been corrected, so its photo is passed over."""
    earlier = {split_suffix(x.name)[0] for x in list_pictures(urls.join(dataset, "masks"))}
    lowest, review = Lowest(count + len(earlier)), Review(earlier=len(earlier))
    for rows in read_results(out):
        open_to_doubt = pc.invert(rows["corrected"].fill_null(False))
        rows = rows.filter(pc.and_(pc.not_equal(rows["status"], "failed"), open_to_doubt))
        if where is not None and len(rows):
            rows = rows.filter(matching(where, rows))
        lowest.consider(rows, -doubt(rows))
    places = locate(lowest.rows) if lowest.rows else {}
    new = [x for x in lowest.rows if x["path"] in places and places[x["path"]].stem not in earlier]
    for row in new[:count]:
        try:
            _copy(row, places[row["path"]], dataset)
            review.copied.append(row)
        except (MissingFile, Forbidden):
            cause = "Cannot be opened. If the corpus has moved, give its folder as --root."
            review.failures.append((row["path"], cause))
        except PictureError as error:
            review.failures.append((row["path"], str(error)))
    return review


def _copy(row: Row, place: Located, dataset: str) -> None:
    if not place.photo:
        raise PictureError("Not found: give the corpus's folder as --root.")
    photo = decode_photo(data := read_picture(place.photo))
    same = photo.pixels.shape[:2] == (row["height"], row["width"])
    if not same or place.digest not in ("", digest_of(data)):
        raise PictureError("Changed: it is no longer the photo that was predicted.")
    mask = encode_png(_mask(photo, place))
    if (suffix := split_suffix(row["path"])[1]) not in READABLE:
        suffix = f".{decode(data, 8).picture.format}".lower().replace("jpeg", "jpg")
    if not files.create(url := urls.join(dataset, "images", place.stem + suffix), data) and (
        files.read_bytes(url) != data
    ):
        raise PictureError(f"In the way: {urls.display(url)} is another picture.")
    files.create(urls.join(dataset, "masks", f"{place.stem}.png"), mask)


def _mask(photo: Photo, place: Located) -> np.ndarray:
    """The opacity of the model's cut-out, so that approving it changes nothing."""
    height, width = photo.pixels.shape[:2]
    if prediction := kept.from_bytes(place.kept):
        left, top, right, bottom = padding = prediction.padding
        photo = Photo(photo.pixels[top : height - bottom, left : width - right], padding=padding)
        renderer = Renderer(photo, prediction.for_photo(photo), OutputOptions())
        return np.ascontiguousarray(whole(renderer.picture("cutout", None))[..., 3])
    if url := place.pictures.get("mask") or place.pictures.get("map"):
        return binarise(cv2.resize(decode_photo(read_picture(url)).pixels[..., 0], (width, height)))
    raise PictureError("No mask: its prediction was not kept. Predict it again, with masks.")
