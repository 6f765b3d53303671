"""The source's copied fields as columns of `results/`, with one type in all its files."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.errors import MissingFile
from saliency_core.inputs.samples import as_text
from saliency_core.io import files
from saliency_core.rendering.results import COPIED_KEY, SCHEMA, copied_name

Types = dict[str, pa.DataType]
"""By the source's name for each field."""

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), type(None): pa.null()}


def stored_types(url: str) -> Types:
    """Those of a file of `results/`."""
    with suppress(MissingFile, ValueError, OSError), files.open_read(url) as file:
        return {name: x.type for x in pq.read_schema(file) if (name := copied_name(x))}
    return {}


def with_copied_columns(rows: pa.Table, known: Types) -> tuple[pa.Table, Types]:
    """The rows with a column for each field, and the types: the known ones, widened to fit."""
    column, table, types = rows["source"], rows.drop_columns("source"), dict(known)
    if column.null_count == len(column) and not known:
        return table, types
    sources = [json.loads(text or "{}") for text in column.to_pylist()]
    for name, value in (item for source in sources for item in source.items()):
        types[name] = _wider(types.get(name, pa.null()), _type_of(value))
    taken = {name.lower() for name in SCHEMA.names}
    for name, kind in sorted(types.items()):
        title = name
        while title.lower() in taken:
            title = f"source_{title}"
        taken.add(title.lower())
        values = [_as(kind, source.get(name)) for source in sources]
        field = pa.field(title, kind, metadata={COPIED_KEY: name})
        table = table.append_column(field, pa.array(values, kind))
    return table, types


def _type_of(value: Any) -> pa.DataType:
    is_huge = type(value) is int and abs(value) >= 1 << 63
    return pa.string() if is_huge else _TYPES.get(type(value), pa.string())


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    kinds = {first, second} - {pa.null()}
    if len(kinds) < 2:
        return next(iter(kinds), pa.null())
    return pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.string()


def _as(kind: pa.DataType, value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    return (
        as_text(value) if kind == pa.string() else float(value) if kind == pa.float64() else value
    )
