"""Which columns of a Parquet file hold pictures."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from saliency_core.errors import PictureError
from saliency_core.inputs.parquet_pictures import ParquetPictures


def png(level: int) -> bytes:
    file = io.BytesIO()
    Image.new("L", (4, 4), level).save(file, "PNG")
    return file.getvalue()


def stored(**columns) -> io.BytesIO:
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=2)
    return file


def test_pictures_are_told_from_other_bytes_and_read_by_row_group():
    found = ParquetPictures(
        stored(
            label=[{"bytes": png(n), "path": None} for n in range(3)],
            speech=[{"bytes": b"RIFF0000WAVE", "path": "a.wav"}] * 3,
            embedding=[b"\1\2\3"] * 3,
            jpg=[None, None, png(9)],
            url=["http://127.0.0.1/a.jpg"] * 3,
        )
    )
    assert (found.columns, found.photo_column) == (["label", "jpg"], "jpg")
    assert found.group_sizes == [2, 1]
    assert [each.data for each in found.pictures(0, "label")] == [png(0), png(1)]
    assert [each.data for n in (0, 1) for each in found.pictures(n, "jpg")] == [None, None, png(9)]


def test_a_list_has_no_pictures_and_a_cut_file_is_damaged():
    file = stored(path=["a.jpg"])
    assert ParquetPictures(file).photo_column is None
    with pytest.raises(PictureError, match="Damaged Parquet"):
        ParquetPictures(io.BytesIO(file.getvalue()[:-9]))
