"""A Parquet file as a dataset: a column of photos and one of masks."""

from collections.abc import Iterator
from itertools import chain, repeat

import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import OUTPUT_FOLDERS, PICTURES, contained, split_suffix
from saliency_core.inputs.parquet_columns import is_mask_name, partitions
from saliency_core.inputs.parquet_pictures import ParquetPictures, StoredPicture
from saliency_core.inputs.samples import (
    Columns,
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


def parquet_samples(file: Entry, asked: Columns) -> Iterator[Stored]:
    """Pictures are read only in the row groups where some rows lack their bytes."""
    with files.open_read(file.url) as source:
        table = ParquetPictures(source, asked.photo)
        if not (columns := _roles(file, table, asked.photo)):
            return
        version, size = version_of(file), max(1, file.size // max(1, table.metadata.num_rows))
        keys = _keys(table, next(iter(columns.values())))
        for group, rows in enumerate(table.group_sizes):
            absent = {name: _absent(table, group, name) for name in set(columns.values())}
            values = _field(table, file.url, group, asked.group)
            for row in range(rows):
                key, pictures = next(keys), {}
                for role, name in columns.items():
                    place = version, group, row, name
                    if row not in absent[name]:
                        pictures[role] = member(file, f"{key}.png", size, "cell", *place)
                    elif url := absent[name][row].beside(file.url):
                        found = files.stat(url)
                        listed = (found.size, found.stamp) if found else (0, "")
                        pictures[role] = Entry(f"{key}.png", url, *listed)
                yield Stored(key, pictures, as_text(next(values)))


def _roles(file: Entry, table: ParquetPictures, asked: str | None) -> dict[Role, str]:
    photo = table.photo_column
    if photo in OUTPUT_FOLDERS and not asked:  # a crop does not line up with a mask
        photo = None
    rest = [name for name in table.columns if name != photo]
    maps = map_names(rest)
    masks = mask_names(rest) or [x for x in rest if is_mask_name(x) and x not in maps]
    others = [x for x in rest if x not in OUTPUT_FOLDERS and not is_mask_name(x)]
    if not photo and asked and others:
        raise UsageError(f"{urls.display(file.url)}: {table.why_no_photos()}")
    if not photo and table.unread:
        raise PictureError(table.why_no_photos())
    masks = masks or others
    if masks[1:]:
        raise UsageError(
            f"Both columns {masks[0]} and {masks[1]} of {urls.display(file.url)} could hold the "
            "masks: call the one that does mask."
        )
    photos = [photo] if photo else []
    candidates: dict[Role, list[str]] = {"photo": photos, "map": maps or photos, "mask": masks}
    return {role: names[0] for role, names in candidates.items() if names}


def _field(table: ParquetPictures, url: str, group: int, name: str | None) -> Iterator[object]:
    """A column's value in each row of a row group."""
    if name and (name in table.schema.names or name in table.paths) and name not in table.columns:
        return _cells(table, group, name)
    return repeat(partitions(url).get(name or ""))


def _keys(table: ParquetPictures, pictures: str) -> Iterator[str]:
    """The first of the usual columns that tells all rows apart, or else their numbers."""
    kind = table.types[pictures]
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
        for _ in column.removeprefix(batch.schema.names[0]).split(".")[1:]:
            values = values.flatten()[0]
        yield values


def _cells(table: ParquetPictures, group: int, column: str) -> Iterator[object]:
    return (cell for chunk in _chunks(table, group, column) for cell in chunk.to_pylist())


def _absent(table: ParquetPictures, group: int, column: str) -> dict[int, StoredPicture]:
    """The rows that have no bytes."""
    stored = table.metadata.row_group(group)
    leaves = map(stored.column, range(stored.num_columns))
    leaf = next(x for x in leaves if x.path_in_schema in (column, f"{column}.bytes"))
    if leaf.statistics and leaf.statistics.has_null_count and not leaf.statistics.null_count:
        return {}
    return {row: x for row, x in enumerate(table.pictures(group, column)) if not x.data}
