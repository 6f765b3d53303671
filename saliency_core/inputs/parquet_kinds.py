"""What a Parquet file among the inputs is. Its footer tells, and PyArrow is imported only then."""

from typing import TYPE_CHECKING, Literal

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.inputs.lists import known_column, names_input
from saliency_core.io import files

if TYPE_CHECKING:
    from saliency_core.inputs.parquet_pictures import ParquetPictures

_SIDECAR_COLUMNS = {"url", "key", "status", "error_message"}


def parquet_kind(url: str) -> Literal["pictures", "sidecar", "table"]:
    """One that cannot be read may hold pictures, so it counts as such, and fails by name."""
    from saliency_core.inputs.parquet_pictures import ParquetPictures

    try:
        with files.open_read(url) as file:
            table = ParquetPictures(file)
            holds_pictures = table.columns or (table.unread and not _lists_photos(table))
    except (MissingFile, Forbidden):
        return "pictures"
    except PictureError:
        return "pictures" if files.read_range(url, 0, 4) == b"PAR1" else "table"
    if holds_pictures:
        return "pictures"
    return "sidecar" if _SIDECAR_COLUMNS.issubset(table.schema.names) else "table"


def _lists_photos(table: "ParquetPictures") -> bool:
    """Whether it has a column of paths. Its pictures are then no more than thumbnails."""
    names = [name for name in table.schema.names if name in table.paths]
    column = known_column(names)
    cell = None if column is None else table.first(names[column])
    return isinstance(cell, str) and names_input(cell) and not cell.startswith("data:")
