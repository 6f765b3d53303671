"""CPU time and peak memory of planning: python benchmarks/planning.py [ENTRIES]

The listing and the ledger are made up, so no photo is needed and the time of listing is left out.
Ten million entries, the default, need about 3 GB in TMPDIR. Exits with 1 above a minute or 1.5 GB.
"""

import multiprocessing
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from scale import peak_megabytes

from saliency_core.io.lease import Lease
from saliency_core.io.parts import to_parquet, write_part
from saliency_core.ledger.database import Database
from saliency_core.ledger.ledger import Ledger, ledger_folder
from saliency_core.ledger.listings import LISTED, PRESENT
from saliency_core.ledger.origins import Source
from saliency_core.ledger.planning import Plan, Request
from saliency_core.ledger.records import SCHEMA, Record, to_table
from saliency_core.rendering.options import OutputOptions

REQUEST = Request(Source("/photos", "origin", "folder:"), "model", OutputOptions())
STEMS = """SELECT printf('%05d/IMG_%09d', n // 1000, n) AS stem,
    (hash(n) % 900000 + 9999)::BIGINT AS size,
    (1700000000000000000 + n * 7919)::VARCHAR || '-' || (1700000000000000000 + n * 104729) AS stamp
    FROM range($start, $stop) AS numbers(n)"""
PART = 32_768


def made_up(sql, count, **tables):
    with duckdb.connect(config={"threads": 1}) as db:
        for name, table in tables.items():
            db.register(name, table)
        for start in range(0, count, PART):
            span = {"start": start, "stop": min(count, start + PART)}
            yield db.sql(f"WITH stems AS ({STEMS}) {sql}", params=span).to_arrow_table()


def make(root, count):
    """What a listing of the corpus and of the maps gives, and a ledger in which all is done."""
    listed = "SELECT stem || '.jpg' AS name, size, stamp FROM stems"
    present = "SELECT 'maps/' || stem || '.png' AS path, size FROM stems"
    for name, sql, schema in (("listed", listed, LISTED), ("present", present, PRESENT)):
        with pq.ParquetWriter(root / f"{name}.parquet", schema, use_dictionary=False) as writer:
            for table in made_up(sql, count):
                columns = [
                    table[x.name] if x.name in table.column_names else blank(x.type, len(table))
                    for x in schema
                ]
                writer.write_table(pa.table(columns, schema=schema))
    source, result = REQUEST.source, {"status": "ok", "width": 640, "height": 480}
    made_by = {"model": "model", "options": REQUEST.options.digest, "succeeded": 1}
    like = to_table([Record("", "", source.origin, source.selection, result=result, **made_by)], 1)
    records = """SELECT one.* REPLACE (s.stem || '.jpg' AS input, s.stem AS stem,
        size || ':' || stamp AS signature, md5(stamp) AS digest, hash(stamp) % 65536 AS slot,
        [{path: 'maps/' || s.stem || '.png', digest: md5(s.stem)}] AS outputs,
        hash(s.stem) >> 1 AS result_hash) FROM one, stems s"""
    for table in made_up(records, count, one=like):
        write_part(ledger_folder(str(root / "done")), 1, "records", to_parquet(table.cast(SCHEMA)))


def blank(kind, count):
    return pa.repeat(pa.scalar(False if kind == pa.bool_() else "", kind), count)


def plan(root, out, count):
    with tempfile.TemporaryDirectory(dir=root) as folder:
        scratch, start = Path(folder), time.process_time()
        with Lease(root / out) as lease, closing(Database(scratch)) as db:
            ledger = Ledger(lease.folder, db)
            ledger.repair(lease)
            (scratch / "listed").hardlink_to(root / "listed.parquet")
            (scratch / "present").hardlink_to(root / "present.parquet")
            db.view("listed", [scratch / "listed"])
            db.view("present", [scratch / "present" if out == "done" else db.spool([], PRESENT)])
            db.expect(count)
            made = Plan(ledger, lease, REQUEST)
            pending = sum(shard.size for shard in made.shards(False, 60))
    seconds, megabytes = time.process_time() - start, peak_megabytes()
    assert (made.done, pending) == ((count, 0) if out == "done" else (0, count))
    print(f"{count:,} entries, {pending:,} pending: {seconds:.0f} s of CPU, {megabytes:.0f} MB")
    sys.exit(seconds > 60 or megabytes > 1500)


def in_fresh_process(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


if __name__ == "__main__":
    entries = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(temporary), entries)
        codes = [in_fresh_process(plan, Path(temporary), out, entries) for out in ("new", "done")]
    sys.exit(any(codes))
