"""The Parquet file that answers an input one: its other columns, and one for each picture."""

import json
from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.inputs.members import member_url
from saliency_core.inputs.parquet_columns import leaves, stated_features, without
from saliency_core.inputs.parquet_pictures import ParquetPictures
from saliency_core.rendering.naming import field_names
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.results import MEASUREMENTS, Row, shown_kind
from saliency_core.rendering.tars import OUR_KEY

_PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_SIZE = pa.struct([("width", pa.int32()), ("height", pa.int32())])
_GROUP_BYTES = 64 << 20


class ParquetWriter:
    """Takes samples in the source's order, and holds at most one row group of them."""

    def __init__(self, file: IO[bytes], source: ParquetPictures, options: OutputOptions) -> None:
        self._fields = field_names(options)
        sizes = pa.struct([(name, _SIZE) for name in self._fields])
        ours = pa.struct([*MEASUREMENTS, ("pictures", sizes)])
        self._added = pa.schema([*((name, _PICTURE) for name in self._fields), (OUR_KEY, ours)])
        others = without(source.schema, source.paths[source.photo_column or ""])
        self._schema = _output_schema(source, others, self._added)
        self._writer = pq.ParquetWriter(file, self._schema, compression="zstd")
        self._source = _batches(source, [".".join(path) for path, _ in leaves(others)])
        self._source_group, self._batch, self._end = 0, pa.record_batch([]), 0
        self._theirs: list[pa.RecordBatch] = []
        self._ours: list[Row] = []
        self._held = self._groups = 0

    def add(self, row: Row, members: dict[str, bytes]) -> None:
        """The row is told where the picture lies that the report would show."""
        while row["group"] >= self._end:
            group, self._batch = next(self._source)
            if group != self._source_group or self._held > _GROUP_BYTES:
                self._flush()
            self._source_group, self._end = group, self._end + len(self._batch)
        self._theirs.append(self._batch.slice(row["group"] - self._end + len(self._batch), 1))
        cells = {OUR_KEY: json.loads(members.pop(f"{row['key']}.json"))[OUR_KEY]}
        for name, data in members.items():
            cells[field := name.split(".")[-2]] = {"bytes": data, "path": name}
            if name == row[shown_kind(row)]:
                place = self._groups, len(self._ours), field
                row["picture_at"] = member_url("", "cell", "{version}", *place)
        self._ours.append(cells)
        self._held += sum(map(len, members.values())) + self._theirs[-1].nbytes

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._ours:
            theirs = pa.Table.from_batches(self._theirs).combine_chunks()
            columns = [*theirs.columns, *pa.Table.from_pylist(self._ours, self._added).columns]
            self._writer.write_table(pa.table(columns, schema=self._schema), len(self._ours))
            self._groups += 1
        self._theirs, self._ours, self._held = [], [], 0


def _batches(source: ParquetPictures, columns: list[str]) -> Iterator[tuple[int, pa.RecordBatch]]:
    for group in range(len(source.group_sizes)):
        yield from ((group, batch) for batch in source.batches(group, columns))


def _output_schema(source: ParquetPictures, others: list[pa.Field], added: pa.Schema) -> pa.Schema:
    """With the features by which Hugging Face's `datasets` knows pictures and labels."""
    stated, taken = stated_features(source.schema), {*source.schema.names, *added.names}
    fields, features = [], {}
    for field in others:
        name = field.name
        # A dataset's own mask is a label, and must not be replaced by a prediction.
        while field.name in added.names and name in taken:
            name = f"input_{name}"
        fields.append(field.with_name(name))
        if field.name in stated and field == source.schema.field(field.name):
            features[name] = stated[field.name]
    features |= {field.name: {"_type": "Image"} for field in added if field.type == _PICTURE}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.schema([*fields, *added], metadata)
