"""Pictures stored in a Parquet file: Hugging Face's `{bytes, path}`, or img2dataset's bytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from saliency_core.errors import MissingFile, PictureError
from saliency_core.inputs import parquet_columns as kinds
from saliency_core.inputs.names import OUTPUT_FOLDERS, contained
from saliency_core.inputs.photos import decode_photo
from saliency_core.inputs.tones import brightest_channel, flat_pixels
from saliency_core.io import files, urls

_SNIFFED_ROWS = 16
_BUFFER_BYTES = 1 << 20


class StoredPicture(NamedTuple):
    data: bytes | None
    """None where the row has no bytes, as after a failed download."""
    path: str | None
    """The name of the file that it came from, if the column says."""

    def beside(self, parquet: str) -> str | None:
        """The URL of the picture, if the row holds only a path within the Parquet file's folder."""
        path = (self.path or "").replace("\\", "/").removeprefix("./")
        is_below = path == contained(path) and ":" not in path
        return urls.join(urls.parent(parquet), path) if is_below and not self.data else None

    def read(self, parquet: str) -> bytes:
        """Its bytes or those of the file beside the Parquet file, and none if there are neither."""
        with suppress(MissingFile):
            if url := self.beside(parquet):
                return files.read_bytes(url)
        return self.data or b""


class ParquetPictures:
    """An open Parquet file. Every method raises PictureError if it is damaged.

    A column inside a struct is named with dots, such as `sample.image`.
    """

    def __init__(self, file: IO[bytes], image_column: str | None = None) -> None:
        with _undamaged():
            # Buffered, or a whole row group would be in memory to give its first row.
            self._file = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            self.schema: pa.Schema = self._file.schema_arrow
        self.metadata: pq.FileMetaData = self._file.metadata
        self._asked = image_column
        found = list(kinds.leaves(self.schema))
        self.paths = {".".join(path): path for path, _ in found}
        self.types = {".".join(path): kind for path, kind in found}
        self.columns = [name for name in self.paths if self._holds_pictures(name)]
        """Those that hold pictures, in the file's order. There may be none."""

    @cached_property
    def photo_column(self) -> str | None:
        """The column that was asked for, or else the likeliest that does not hold masks."""
        if self._asked:
            return self._asked if self._asked in self.columns else None
        ranked = sorted(self.columns, key=lambda x: (kinds.preference(x), x in OUTPUT_FOLDERS))
        ranked = [name for name in ranked if not kinds.is_mask_name(name)]
        if ranked[1:] and kinds.preference(ranked[0]) == kinds.preference(ranked[1]):
            ranked.sort(key=self._looks_like_mask)
        return ranked[0] if ranked else None

    @cached_property
    def unread(self) -> str | None:
        """In words, a column that holds pictures in a form that is not read."""
        for name in (name for name in self.paths if name not in self.columns):
            kind, named = self.types[name], any(map(_is_called_photos, self.paths[name]))
            is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
            if not (is_text or pa.types.is_nested(kind) or kinds.is_stored_file(kind)):
                continue
            form = kinds.picture_form(cell := self.first(name))
            if not form and named and cell and _is_raw(cell):
                form = "pixels that are not encoded as a file"
            if form:
                return f"its column {name} holds {form}"
        return None

    def why_no_photos(self) -> str:
        """A failure's cause, for a file without a `photo_column`."""
        if self._asked and self.columns:
            return (
                f"No picture: it has no column of pictures called {self._asked}, only "
                f"{', '.join(self.columns)}."
            )
        if self.unread:
            return (
                f"Unsupported format: {self.unread}. Store one encoded picture in each row, as "
                "bytes or as {bytes, path}."
            )
        if self.columns:
            return (
                f"No picture: its column {self.columns[0]} seems to hold masks. If those are the "
                "photos, name it with --image-column."
            )
        return "No picture: no column of the Parquet file holds any."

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

    def values(self, batch: pa.RecordBatch, column: str) -> pa.Array:
        top, *inner = self.paths[column]
        return pc.struct_field(batch[top], inner) if inner else batch[top]

    def pictures(self, group: int, column: str) -> Iterator[StoredPicture]:
        """One for each row of a row group."""
        for batch in self.batches(group, [column]):
            yield from stored_pictures(self.values(batch, column))

    def _holds_pictures(self, column: str) -> bool:
        if not kinds.is_stored_file(self.types[column]):
            return False
        stated = kinds.stated_features(self.schema).get(column, {}).get("_type")
        if (
            column == self._asked
            or stated == "Image"
            or kinds.is_photo_name(self.paths[column][-1])
        ):
            return True
        return any(map(kinds.is_picture, self._first_cells(column)))

    def _first_cells(self, column: str) -> list[Any]:
        """The first few cells that are not empty, however far into the file they are."""
        for group in range(len(self.group_sizes)):
            for batch in self.batches(group, [column], _SNIFFED_ROWS):
                if (values := self.values(batch, column)).null_count < len(values):
                    cells = values.to_pylist()
                    if cells := [x for x in cells if (any(x.values()) if type(x) is dict else x)]:
                        return cells
        return []

    def first(self, column: str) -> Any:
        """The first cell that is not empty."""
        return next(iter(self._first_cells(column)), None)

    def _looks_like_mask(self, column: str) -> bool:
        cell = self.first(column)
        with suppress(PictureError):
            pixels = decode_photo(
                (cell["bytes"] if type(cell) is dict else cell) or b"", 256
            ).pixels
            levels = brightest_channel(pixels)
            return bool(flat_pixels(levels).mean() > 0.8 or (pixels == levels[..., None]).all())
        return False


def stored_pictures(column: pa.Array | pa.ChunkedArray) -> Iterator[StoredPicture]:
    for cell in column.to_pylist():
        if isinstance(cell, dict):
            yield StoredPicture(cell["bytes"], cell.get("path"))
        else:
            yield StoredPicture(cell, None)


def _is_called_photos(name: str) -> bool:
    return kinds.is_photo_name(name) or kinds.is_photo_name(name.removesuffix("s"))


def _is_raw(cell: Any) -> bool:
    """Whether it is bytes, as in Spark's images, or an array of numbers too long to be a size."""
    count = 1
    while isinstance(cell, list) and cell:
        count, cell = count * len(cell), cell[0]
    return isinstance(cell, bytes) or (count > 64 and isinstance(cell, int | float))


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
