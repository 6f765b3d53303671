"""What the readers of tars, Parquet files and COCO exports have in common."""

import json
import re
from typing import Literal, NamedTuple

from saliency_core.inputs.entries import Entry
from saliency_core.inputs.members import Kind, member_url
from saliency_core.io.digests import digest_of

Role = Literal["photo", "mask", "map"]

_MASK = re.compile(
    r"(.*[-_. ])?(masks?|gts?|ground[-_ ]?truths?|annotations?|labels?|seg(mentation)?s?"
    r"|alpha|matte)",
    re.IGNORECASE,
)
_MAP = re.compile(r"(saliency[-_ ]?|sal)?map|saliency|sal|pred(iction)?", re.IGNORECASE)


class Columns(NamedTuple):
    """What the user has said about the columns or fields of a dataset's samples."""

    group: str | None = None
    """The field to group photos by."""
    photo: str | None = None
    """The column of photos in Parquet files."""


class Stored(NamedTuple):
    """One sample of a file that holds many."""

    key: str
    pictures: dict[Role, Entry]
    value: str | None = None
    """Of the field that was asked for."""


def member(file: Entry, name: str, size: int, kind: Kind, *place: object) -> Entry:
    """A picture in a file. It seems changed whenever the file does."""
    return Entry(name, member_url(file.url, kind, *place), size, file.stamp)


def version_of(file: Entry) -> str:
    return digest_of(file.signature.encode())[:12]


def mask_names(names: list[str]) -> list[str]:
    """Those of a sample's pictures that its mask could be."""
    # Where `predict` has added a mask of its own, the dataset's has another name.
    masks = list(filter(_MASK.fullmatch, names))
    for usual in ("input.mask", "input_mask", "" if "map" in names else "mask"):
        if found := [name for name in masks if name.lower() == usual]:
            return found
    return [name for name in masks if name != "mask"] or masks


def map_names(names: list[str]) -> list[str]:
    """Those that its map could be. A cut-out's or a mask's will do for lack of any."""
    found = list(filter(_MAP.fullmatch, names))
    return found or sorted({"cutout", "mask"}.intersection(names))[:1]


def as_text(value: object) -> str | None:
    """A field's value as the name of a group."""
    if value is None or value == "" or value != value:
        return None
    plain = not isinstance(value, bool | list | dict)
    text = str(value) if plain else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()
