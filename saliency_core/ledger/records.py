"""What `predict` remembers about each input: one row of the ledger."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from saliency_core.inputs.entries import Entry
from saliency_core.io import urls
from saliency_core.io.lease import STATE_FOLDER
from saliency_core.ledger.kept import Span
from saliency_core.rendering import results

ROWS_FOLDER = f"{STATE_FOLDER}/rows"
SLOT_BITS = 16

Outputs = dict[str, list[str]]
"""Each path below the output folder, with the hashes of what we may have written there."""


def _pairs(first: str, second: str) -> pa.DataType:
    return pa.list_(pa.struct([(first, pa.string()), (second, pa.string())]))


SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("input", "stem", "origin", "selection", "signature")),
        *((name, pa.string()) for name in ("digest", "model", "options", "error", "known_bad")),
        ("outputs", _pairs("path", "digest")),
        ("result", pa.struct(list(results.SCHEMA))),
        ("succeeded", pa.int32()),
        ("failed_samples", _pairs("name", "cause")),
        ("removed", pa.bool_()),
        # Parts that were written before these were added lack them.
        *((name, pa.string()) for name in ("kept", "given", "shapes", "last_url")),
        ("partly_kept", pa.bool_()),
        ("limited", pa.int32()),
        # The rest is derived when a record is written.
        ("failed", pa.int32()),
        ("run", pa.int64()),
        ("rank", pa.int64()),
        ("slot", pa.int32()),
        ("result_hash", pa.int64()),
    ]
)


@dataclass(frozen=True)
class Record:
    """The last prediction for a photo or a tar, and why the last attempt failed, if it did."""

    input: str
    stem: str
    origin: str = ""
    """A hash of the folder in which the input was found. Format 1 did not record it."""
    selection: str | None = None
    """The kind of corpus that named the input, with a hash of its pattern."""
    signature: str = ""
    digest: str = ""
    model: str = ""
    options: str = ""
    outputs: Outputs = field(default_factory=dict)
    result: results.Row | None = None
    """A photo's row. The rows of a tar are among its outputs, in `ROWS_FOLDER`."""
    succeeded: int = 0
    failed_samples: list[tuple[str, str]] = field(default_factory=list)
    """Members and causes. Damage to the tar itself has the empty name."""
    error: str = ""
    known_bad: str = ""
    """A release and a signature. While both hold, another download would fail the same way."""
    removed: bool = False
    kept: str = ""
    """Where its prediction lies, or the index of its samples' predictions."""
    partly_kept: bool = False
    """Whether some of its samples have never been asked for."""
    given: str = ""
    """A hash of its corrections, after a `c`, and of the samples or the column asked for."""
    shapes: str = ""
    """The `shapes_digest` of its options."""
    last_url: str = ""
    """Without secrets and percent-encoded, unless it follows from the corpus's folder."""
    limited: int = 0
    """How many of its samples were done, if `--limit` left others undone."""

    @property
    def failures(self) -> list[tuple[str, str]]:
        """Each failure's name, as users know it, and its cause."""
        if self.error:
            return [(self.input, self.error)]
        return [
            (f"{self.input}/{name}" if name else self.input, cause)
            for name, cause in self.failed_samples
        ]


class Pending(NamedTuple):
    """An input that needs a worker."""

    entry: Entry
    record: Record
    reusable: bool = False
    """Whether the record's outputs will do, should the content prove unchanged."""
    vacant: bool = False
    """Whether a listing has shown that nothing lies where its outputs go."""
    kept: Span | None = None
    """Its kept prediction, if that is by a model whose results may stay."""
    corrections: Mapping[str, Entry] = {}
    """By the key of each sample. A loose photo's has the empty key."""
    samples: frozenset[str] | None = None
    """The only ones that are asked for, if a list names them."""
    given: str = ""


def to_table(records: Iterable[Record], run: int) -> pa.Table:
    """Of two rows for an input, the later run's wins; then a success; then the later one."""
    now = time.time_ns() >> 2
    return pa.Table.from_pylist(
        [
            vars(record)
            | {
                "outputs": [(path, x) for path, found in record.outputs.items() for x in found],
                "failed": len(record.failures),
                "run": run,
                "rank": now | (not record.error) << 62,
                "slot": _hash(record.input) >> (63 - SLOT_BITS),
                "result_hash": _hash(json.dumps(_published(record), sort_keys=True)),
            }
            for record in records
        ],
        SCHEMA,
    )


def from_row(row: dict[str, Any]) -> Record:
    outputs: Outputs = {}
    for output in row["outputs"]:
        outputs.setdefault(output["path"], []).append(output["digest"])
    failed = [(each["name"], each["cause"]) for each in row["failed_samples"]]
    fields = {name: row[name] for name in Record.__dataclass_fields__ if row[name] is not None}
    fields |= {"outputs": outputs, "failed_samples": failed}
    return Record(**fields)


def entry_of(row: dict[str, Any], root: str) -> Entry:
    """From a row of the listing, which leaves out a URL that follows from the name."""
    url = row["url"].decode(errors="surrogateescape") or urls.join(root, row["name"])
    companion = row["companion"].decode(errors="surrogateescape")
    return Entry(row["name"], url, row["size"], row["stamp"], companion, row["problem"])


def pack(rows: pa.Table | pa.RecordBatch) -> bytes:
    """Rows for another process. Pickling a slice would copy all that it was cut from."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue().to_pybytes()


def unpack(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


class Shard(NamedTuple):
    """Pending inputs, as rows of the plan that the driver need not look into."""

    size: int
    rows: bytes

    def inputs(self, root: str) -> Iterator[Pending]:
        for row in unpack(self.rows).to_pylist():
            record = from_row(row) if row.get("input") else Record(row["name"], row["stem"])
            file, samples = row.get("kept_file"), row.get("samples")
            yield Pending(
                entry_of(row, root),
                record,
                row["reusable"],
                row["vacant"],
                Span.of(record.kept, file, row["kept_start"]) if file else None,
                {mask["key"]: _mask_entry(mask) for mask in row.get("masks") or ()},
                samples and frozenset(samples),
                row.get("now_given") or "",
            )


def _mask_entry(mask: dict[str, Any]) -> Entry:
    url = mask["url"].decode(errors="surrogateescape")
    return Entry(mask["name"], url, mask["size"], mask["stamp"])


def with_every_column(part: pa.Table) -> pa.Table:
    """A part that an earlier version wrote, with nulls for what it lacks."""
    old = pa.Table.from_struct_array(part["result"])
    columns = results.conformed(old, results.SCHEMA).combine_chunks().columns
    result = pa.StructArray.from_arrays(
        [column.combine_chunks() for column in columns],
        fields=list(results.SCHEMA),
        mask=part["result"].is_null().combine_chunks(),
    )
    return results.conformed(part.drop_columns("result").append_column("result", result), SCHEMA)


def combined(first: Outputs, second: Outputs) -> Outputs:
    return {path: sorted({*first.get(path, ()), *second.get(path, ())}) for path in first | second}


def _published(record: Record) -> list[object]:
    """All that `results/` and the report show of a record."""
    result = _stated(record.result or {})
    shapes = list(map(_stated, result.pop("shapes", ())))
    return [record.input, record.error, result, shapes, record.outputs]


def _stated(row: results.Row) -> results.Row:
    return {key: value for key, value in row.items() if value is not None}


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
