"""A Parquet file as a dataset: a column of photos and one of masks."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import OUTPUT_FOLDERS, PICTURES, contained, split_suffix
from saliency_core.inputs.parquet_pictures import ParquetPictures
from saliency_core.inputs.samples import (
    Role,
    Stored,
    as_text,
    map_names,
    mask_names,
    member,
    version_of,
)
from saliency_core.io import files, urls

_KEYS = ("key", "__key__", "file_name", "filename", "name", "image_id", "id")
_NUMBERED = r"^\d{9}\.(map|mask|cutout)\."
_ROWS = 4096


def parquet_samples(file: Entry, field: str | None) -> Iterator[Stored]:
    """Pictures are read only in the row groups where some are missing."""
    with files.open_read(file.url) as source:
        table = ParquetPictures(source)
        if not (columns := _roles(file, table)):
            return
        version, size = version_of(file), max(1, file.size // max(1, table.metadata.num_rows))
        keys = _keys(table, next(iter(columns.values())))
        for group, rows in enumerate(table.group_sizes):
            absent = {name: _absent(table, group, name) for name in set(columns.values())}
            has_field = field in table.schema.names and field not in table.columns
            values = _cells(table, group, field) if field and has_field else iter(())
            for row in range(rows):
                key = next(keys)
                pictures = {
                    role: member(file, f"{key}.png", size, "cell", version, group, row, name)
                    for role, name in columns.items()
                    if row not in absent[name]
                }
                yield Stored(key, pictures, as_text(next(values, None)))


def _roles(file: Entry, table: ParquetPictures) -> dict[Role, str]:
    masks, maps = mask_names(table.columns), map_names(table.columns)
    taken = {*OUTPUT_FOLDERS, *maps, *(x for x in table.columns if mask_names([x]))}
    others = [name for name in table.columns if name not in taken]
    others.sort(key=lambda name: name != table.photo_column)
    masks = masks or others[1:]
    if masks[1:]:
        raise UsageError(
            f"Both columns {masks[0]} and {masks[1]} of {urls.display(file.url)} could hold the "
            "masks: call the one that does mask."
        )
    candidates: dict[Role, list[str]] = {"photo": others, "map": maps or others, "mask": masks}
    return {role: names[0] for role, names in candidates.items() if names}


def _keys(table: ParquetPictures, pictures: str) -> Iterator[str]:
    """The first of the usual columns that tells all rows apart, or else their numbers."""
    kind = table.schema.field(pictures).type
    has_paths = pa.types.is_struct(kind) and kind.get_field_index("path") >= 0
    first, *others = ([name] * (name in table.schema.names) for name in _KEYS)
    rows = table.metadata.num_rows
    numbers = (f"{row:09d}" for row in range(rows))
    for column in chain(first, [f"{pictures}.path"] * has_paths, *others):
        groups = range(len(table.group_sizes))
        chunks = [x for group in groups for x in _chunks(table, group, column)]
        if not chunks or pa.types.is_nested(chunks[0].type):
            continue
        names = pa.chunked_array(chunks).cast(pa.string())
        if pc.count_distinct(names).as_py() == rows:
            keys = (_stem(name, pictures) for chunk in names.chunks for name in chunk.to_pylist())
            # `predict` numbers rows that have no name, and leaves out those that fail.
            if not pc.all(pc.match_substring_regex(names, _NUMBERED)).as_py():
                return keys
            numbers = keys
    return numbers


def _stem(path: str, column: str) -> str:
    stem, suffix = split_suffix(contained(path))
    return stem.removesuffix(f".{column}") if suffix in PICTURES else contained(path)


def _chunks(table: ParquetPictures, group: int, column: str) -> Iterator[pa.Array]:
    for batch in table.batches(group, [column], _ROWS):
        values = batch.column(0)
        yield values if column in batch.schema.names else values.flatten()[0]


def _cells(table: ParquetPictures, group: int, column: str) -> Iterator[object]:
    return (cell for chunk in _chunks(table, group, column) for cell in chunk.to_pylist())


def _absent(table: ParquetPictures, group: int, column: str) -> set[int]:
    """The rows that have no picture."""
    stored = table.metadata.row_group(group)
    leaves = map(stored.column, range(stored.num_columns))
    leaf = next(x for x in leaves if x.path_in_schema in (column, f"{column}.bytes"))
    if leaf.statistics and leaf.statistics.has_null_count and not leaf.statistics.null_count:
        return set()
    return {row for row, picture in enumerate(table.pictures(group, column)) if not picture.data}
