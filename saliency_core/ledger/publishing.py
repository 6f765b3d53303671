"""`results/` and `report.html`, made from the records once a run's work is done."""

import hashlib
import json
import re
from collections.abc import Iterator
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.inputs.content import digest_of
from saliency_core.io import files, urls
from saliency_core.io.batches import batched, overlapped
from saliency_core.ledger.planning import Plan
from saliency_core.ledger.records import ROWS_FOLDER, Record
from saliency_core.rendering.results import SCHEMA, failed_row, to_table
from saliency_core.reports.predict_report import predict_report

RESULTS = "results/results.parquet"

_ROW_GROUP = 8192
_RESULTS_KEY = b"saliency_records"
_REPORT_COMMENT = re.compile(rb"<!-- saliency records (\w+) -->\n\Z")


def check_replaceable(out: str, report: str) -> None:
    """Refuse a folder where the table or the report would replace somebody else's file."""
    for path in (RESULTS, report):
        _made_from(urls.join(out, path))


def publish(plan: Plan, report_name: str) -> None:
    """Replace each file in one step, unless it was made from these very records."""
    fingerprint = hashlib.sha256()
    for entry, record in plan.records():
        described = [entry.name, record.error, record.row, record.outputs]
        described.append(plan.model if record.error else record.model)
        fingerprint.update(json.dumps(described, sort_keys=True).encode())
    records = fingerprint.hexdigest()[:32]

    results, report = urls.join(plan.out, RESULTS), urls.join(plan.out, report_name)
    if _made_from(results) != records:
        schema = SCHEMA.with_metadata({**SCHEMA.metadata, _RESULTS_KEY: records})
        with (
            files.open_write(results) as file,
            pq.ParquetWriter(file, schema, compression="zstd") as writer,
        ):
            for table in _tables(plan):
                writer.write_table(table)
    if _made_from(report) != records:
        page = predict_report(plan.out, plan.urls)
        files.write_bytes(report, page + f"<!-- saliency records {records} -->\n".encode())


def _tables(plan: Plan) -> Iterator[pa.Table]:
    def has_own_table(item: tuple) -> bool:
        return item[0].is_tar and not item[1].error

    for own_tables, items in groupby(plan.records(), has_own_table):
        if own_tables:
            yield from overlapped(lambda item: _tar_rows(plan.out, item[1]), items, plan.out)
            continue
        rows = (
            failed_row(entry.name, record.error, plan.model, entry.name if entry.is_tar else None)
            if record.error
            else record.row
            for entry, record in items
        )
        for batch in batched(rows, _ROW_GROUP):
            yield to_table(batch)


def _tar_rows(out: str, record: Record) -> pa.Table:
    (path,) = (path for path in record.outputs if path.startswith(ROWS_FOLDER))
    url = urls.join(out, path)
    data = files.read_bytes(url)
    if digest_of(data) not in record.outputs[path]:
        files.remove(url)
        raise SaliencyError(f"{urls.display(url)} was damaged. Run again to compute it afresh.")
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def _made_from(url: str) -> str | None:
    """The fingerprint that we left in a file, or None if there is no file."""
    found = files.stat(url)
    if found is None:
        return None
    if not found.is_dir:
        if not url.endswith(RESULTS):
            if comment := _REPORT_COMMENT.search(files.read_bytes(url)[-100:]):
                return comment[1].decode()
        elif fingerprint := _table_metadata(url).get(_RESULTS_KEY):
            return fingerprint.decode()
    raise UsageError(
        f"{urls.display(url)} is not as `predict` writes it, and will not be replaced. "
        "Move it away, or choose another --out."
    )


def _table_metadata(url: str) -> dict[bytes, bytes]:
    try:
        with files.open_read(url) as file:
            return pq.read_schema(file).metadata or {}
    except (OSError, ValueError):
        return {}
