"""A source's own fields: a sample's JSON, a Parquet row, or a row of a table of metadata."""

import json
import math
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import is_parquet
from saliency_core.io import files

Fields = dict[str, Any]

_SAMPLES_SEEN = 1000
_NAMED = 40


def called(wanted: str, names: Iterable[str]) -> str | None:
    """The name that is this one, or failing that this one in another case."""
    alike = [name for name in names if name.lower() == wanted.lower()]
    return wanted if wanted in alike else next(iter(alike), None)


def chosen(fields: Fields, wanted: Iterable[str]) -> Fields:
    """The values of some fields, such as `exif.make`, as JSON can hold them. Missing is None."""
    return {name: _plain(_find(fields, name)[1]) for name in wanted}


def fields_in(document: bytes) -> Fields:
    """Those of a sample's JSON. What is no JSON object has none."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(document), dict):
            return fields
    return {}


def require_fields(wanted: Sequence[str], samples: Iterable[Fields]) -> None:
    """Raise UsageError, with the names that exist, unless some sample has each of these fields."""
    missing, seen = [*wanted], dict[str, None]()
    for fields in samples:
        if not (missing := [name for name in missing if not _find(fields, name)[0]]):
            return
        seen |= dict.fromkeys(islice(_names(fields), _NAMED))
    if missing:
        names = ", ".join(islice(seen, _NAMED))
        there = f"It has: {names}" if names else "Loose photos get theirs from --metadata"
        raise UsageError(f"The source has no field {missing[0]}. {there}.")


def first_fields(archive: Entry) -> Iterator[Fields]:
    """Those of an archive's first samples. A remote one is read only that far."""
    # What cannot be read fails by name when its turn comes.
    unreadable = MissingFile, Forbidden, PictureError, tarfile.TarError, EOFError, OSError
    with suppress(*unreadable), files.open_read(archive.url) as file:
        if is_parquet(archive.name):
            from saliency_core.inputs.parquet_columns import partitions
            from saliency_core.inputs.parquet_pictures import ParquetPictures

            table = ParquetPictures(file)
            plain = (name for name in table.paths if name not in table.columns)
            yield partitions(archive.url) | dict.fromkeys(plain)
            return
        with tarfile.open(fileobj=file) as tar:
            documents = (x for x in tar if x.isfile() and x.name.lower().endswith(".json"))
            for member in islice(documents, _SAMPLES_SEEN):
                yield fields_in(tar.extractfile(member).read())  # type: ignore[union-attr]


def _find(fields: Any, name: str) -> tuple[bool, Any]:
    """Whether there is such a field, and its value. A dot may be part of a name, or lead inside."""
    if not isinstance(fields, dict):
        return False, None
    if (key := called(name, fields)) is not None:
        return True, fields[key]
    outer, dot, inner = name.partition(".")
    key = called(outer, fields)
    return _find(fields[key], inner) if dot and key is not None else (False, None)


def _names(fields: Fields) -> Iterator[str]:
    for name, value in fields.items():
        inner = _names(value) if isinstance(value, dict) and value else None
        yield from (f"{name}.{each}" for each in inner) if inner else [name]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return str(value).encode(errors="backslashreplace").decode()
