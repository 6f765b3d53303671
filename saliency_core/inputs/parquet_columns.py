"""What the columns of a Parquet file hold, judged by their types, their names and a value."""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from saliency_core.inputs.names import PICTURES, READABLE, split_suffix, starts_like_picture
from saliency_core.inputs.samples import map_names, mask_names
from saliency_core.io import urls

Path = tuple[str, ...]
"""The names of a column and of the structs around it, from the outermost on."""

_PHOTO_COLUMNS = ("image", "jpg", "jpeg", "webp", "img", "photo", "pixel_values", "png")
"""By preference: a PNG beside a JPEG is more likely its label."""
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def leaves(fields: Iterable[pa.Field], above: Path = ()) -> Iterator[tuple[Path, pa.DataType]]:
    """Every column, those inside structs included. A `{bytes, path}` struct is one column."""
    for field in fields:
        path = (*above, field.name)
        if pa.types.is_struct(field.type) and not is_stored_file(field.type):
            yield from leaves(field.type, path)
        else:
            yield path, field.type


def is_stored_file(kind: pa.DataType) -> bool:
    """Whether it is plain bytes, or Hugging Face's `{bytes, path}`."""
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        return kind.field("bytes").type in (*_BINARY, pa.null())
    return kind in _BINARY


def is_photo_name(name: str) -> bool:
    return name.lower() in _PHOTO_COLUMNS or f".{name.lower()}" in READABLE


def is_mask_name(column: str) -> bool:
    """Whether a column is called like masks or maps, such as `gt`, `mask_image` or `mask.png`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column).lower()
    words = re.sub(r"[-_. ]?(images?|img|png|jpe?g|bytes)$", "", words) or words
    is_map = words != "cutout" and map_names([words])
    return bool(mask_names([words]) or is_map or re.search(r"(^|[-_. ])masks?([-_. ]|$)", words))


def preference(column: str) -> int:
    """Lowest for the column whose name is most usual for photos."""
    name = column.rpartition(".")[2].lower()
    return _PHOTO_COLUMNS.index(name) if name in _PHOTO_COLUMNS else len(_PHOTO_COLUMNS)


def is_picture(cell: Any) -> bool:
    """For a cell of a stored file. Sound, video and embeddings are stored in the same ways."""
    data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    return starts_like_picture(data) if data else split_suffix(path or "")[1] in PICTURES


def picture_form(cell: Any) -> str | None:
    """In words, how a cell that is no stored file holds a picture, if it does."""
    if isinstance(cell, list):
        found = next(filter(None, map(picture_form, cell[:8])), None)
        return found and f"lists of {found}"
    if isinstance(cell, dict):
        return next(filter(None, map(picture_form, cell.values())), None)
    if isinstance(cell, str):
        with suppress(binascii.Error, ValueError):
            start = base64.b64decode(cell[:200].rpartition("base64,")[2][:24], validate=True)
            return "pictures as base64 text" if starts_like_picture(start) else None
    return "pictures" if isinstance(cell, bytes) and starts_like_picture(cell) else None


def stated_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What Hugging Face's `datasets` says each column is, such as a picture or a class."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: x for name, x in features.items() if isinstance(x, dict)}
    return {}


def partitions(url: str) -> dict[str, str | None]:
    """The columns that Hive-style folders such as `kind=a/` give to every row of a file."""
    pairs = (folder.partition("=") for folder in urls.display(url).split("/")[:-1])
    return {
        unquote(name): None if value == _NO_PARTITION else unquote(value)
        for name, sign, value in pairs
        if name and sign
    }


def without(fields: Iterable[pa.Field], path: Path) -> list[pa.Field]:
    """The fields less one column, and less any struct that held nothing else."""
    kept = []
    for field in fields:
        if field.name != path[0]:
            kept.append(field)
        elif path[1:] and (inner := without(field.type, path[1:])):
            kept.append(field.with_type(pa.struct(inner)))
    return kept
