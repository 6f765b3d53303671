"""What a Parquet file among the inputs is. Its footer tells, and PyArrow is imported only then."""

from typing import Literal

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.io import files

_SIDECAR_COLUMNS = {"url", "key", "status", "error_message"}


def parquet_kind(url: str) -> Literal["pictures", "sidecar", "table"]:
    """One that cannot be read may hold pictures, so it counts as such, and fails by name."""
    from saliency_core.inputs.parquet_pictures import ParquetPictures

    try:
        with files.open_read(url) as file:
            table = ParquetPictures(file)
    except (MissingFile, Forbidden):
        return "pictures"
    except PictureError:
        return "pictures" if files.read_range(url, 0, 4) == b"PAR1" else "table"
    if table.columns:
        return "pictures"
    return "sidecar" if _SIDECAR_COLUMNS.issubset(table.schema.names) else "table"
