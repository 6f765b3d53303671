"""A row's photo and mask, found again after `predict` has finished."""

import cv2
import numpy as np

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.inputs.decoding import decode
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.names import READABLE, split_suffix
from saliency_core.inputs.photos import Photo, decode_photo
from saliency_core.io.digests import digest_of
from saliency_core.rendering import kept
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import Renderer
from saliency_core.rendering.results import Located, Row
from saliency_core.rendering.subject import binarise


def predicted_photo(row: Row, place: Located) -> tuple[bytes, Photo]:
    """The file and its pixels. Raises PictureError unless it is the photo that was predicted."""
    if not place.photo:
        raise PictureError("Not found: give the corpus's folder as --root.")
    photo = decode_photo(data := _read(place.photo))
    same = photo.pixels.shape[:2] == (row["height"], row["width"])
    if not same or place.digest not in ("", digest_of(data)):
        raise PictureError("Changed: it is no longer the photo that was predicted.")
    return data, photo


def suffix_of(row: Row, data: bytes) -> str:
    """For a copy of the photo: its own suffix, or else that of its format."""
    if (suffix := split_suffix(row["path"])[1]) in READABLE:
        return suffix
    return f".{decode(data, 8).picture.format}".lower().replace("jpeg", "jpg")


def restored(photo: Photo, place: Located) -> Renderer | None:
    """What draws its pictures from its kept prediction, if it has one."""
    if not (prediction := kept.from_bytes(place.kept)):
        return None
    (height, width), padding = photo.pixels.shape[:2], prediction.padding
    inside = photo.pixels[
        padding.top : height - padding.bottom, padding.left : width - padding.right
    ]
    photo = Photo(inside, padding=padding)
    return Renderer(photo, prediction.for_photo(photo), OutputOptions())


def stored_mask(photo: Photo, place: Located) -> np.ndarray:
    """For a photo without a kept prediction: from the mask or the map that was written."""
    if not (url := place.pictures.get("mask") or place.pictures.get("map")):
        raise PictureError("No mask: its prediction was not kept. Predict it again, with masks.")
    return binarise(cv2.resize(decode_photo(_read(url)).pixels[..., 0], photo.pixels.shape[1::-1]))


def _read(url: str) -> bytes:
    try:
        return read_picture(url)
    except (MissingFile, Forbidden):
        raise PictureError(
            "Cannot be opened. If the corpus has moved, give its folder as --root."
        ) from None
