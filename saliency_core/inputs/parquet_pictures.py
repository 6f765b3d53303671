"""Pictures stored in a Parquet file: Hugging Face's `{bytes, path}`, or img2dataset's bytes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.errors import PictureError
from saliency_core.inputs.names import READABLE, starts_like_picture

_PHOTO_COLUMNS = ("image", "jpg", "jpeg", "webp", "img", "photo", "pixel_values", "png")
"""By preference: a PNG beside a JPEG is more likely its label."""
_SNIFFED_ROWS = 16
_BUFFER_BYTES = 1 << 20


class StoredPicture(NamedTuple):
    data: bytes | None
    """None where the row has no picture, as after a failed download."""
    path: str | None
    """The name of the file that it came from, if the column says."""


class ParquetPictures:
    """An open Parquet file. Every method raises PictureError if it is damaged."""

    def __init__(self, file: IO[bytes]) -> None:
        with _undamaged():
            # Buffered, or a whole row group would be in memory to give its first row.
            self._file = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            self.schema: pa.Schema = self._file.schema_arrow
        self.metadata: pq.FileMetaData = self._file.metadata
        self.columns = [field.name for field in self.schema if self._holds_pictures(field)]
        """Those that hold pictures, in the file's order. There may be none."""

    @property
    def photo_column(self) -> str | None:
        """The one of `columns` that is most likely the photo, and not its label."""
        named = {name.lower(): name for name in self.columns}
        usual = (named[name] for name in _PHOTO_COLUMNS if name in named)
        return next(usual, self.columns[0] if self.columns else None)

    @property
    def group_sizes(self) -> list[int]:
        """The rows in each row group."""
        groups = range(self.metadata.num_row_groups)
        return [self.metadata.row_group(number).num_rows for number in groups]

    def batches(
        self, group: int, columns: Sequence[str] | None = None, rows: int = 64
    ) -> Iterator[pa.RecordBatch]:
        """One row group, a few rows at a time."""
        with _undamaged():
            yield from self._file.iter_batches(rows, [group], columns, use_threads=False)

    def pictures(self, group: int, column: str) -> Iterator[StoredPicture]:
        """One for each row of a row group."""
        for batch in self.batches(group, [column]):
            yield from stored_pictures(batch[column])

    def _holds_pictures(self, field: pa.Field) -> bool:
        kind = field.type
        if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        if kind not in (pa.binary(), pa.large_binary(), pa.binary_view()):
            return False
        # Sound, video and embeddings are stored in the same ways.
        if stated_features(self.schema).get(field.name, {}).get("_type") == "Image":
            return True
        if field.name.lower() in _PHOTO_COLUMNS or f".{field.name.lower()}" in READABLE:
            return True
        groups = [number for number, rows in enumerate(self.group_sizes) if rows][:1]
        first = (next(self.batches(group, [field.name], _SNIFFED_ROWS)) for group in groups)
        found = (each.data for batch in first for each in stored_pictures(batch[field.name]))
        return any(starts_like_picture(data) for data in found if data)


def stored_pictures(column: pa.Array | pa.ChunkedArray) -> Iterator[StoredPicture]:
    for cell in column.to_pylist():
        if isinstance(cell, dict):
            yield StoredPicture(cell["bytes"], cell.get("path"))
        else:
            yield StoredPicture(cell, None)


def stated_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What Hugging Face's `datasets` says each column is, such as a picture or a class."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: x for name, x in features.items() if isinstance(x, dict)}
    return {}


@contextmanager
def _undamaged() -> Iterator[None]:
    """Storage that fails raises StorageError, so all else is the content's fault."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError):
        raise PictureError(
            "Damaged Parquet file: it is cut short, corrupt, or no Parquet file at all."
        ) from None
