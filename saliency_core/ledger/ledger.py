"""The record of finished work: immutable Parquet parts, in which an input's newest row wins.

A worker writes a `claims` part before it writes outputs, and a `records` part after. The driver
folds many small parts into few large ones, and queries its own copy of them all.
"""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.io import files
from saliency_core.io.batches import batched, overlapped
from saliency_core.io.lease import Lease, state_url
from saliency_core.io.parts import Part, from_parquet, list_parts, to_parquet, write_part
from saliency_core.ledger.database import Database
from saliency_core.ledger.migration import format_1_files
from saliency_core.ledger.records import (
    SCHEMA,
    Record,
    combined,
    from_row,
    to_table,
    unpack,
    with_every_column,
)

_PART_ROWS = 32_768
_FOLD_BYTES = 8 << 20
_SMALL_PART = 256 << 10
_LOOSE_PARTS = 32


class Commit(NamedTuple):
    """What a worker has just added to the ledger."""

    rows: bytes = b""
    spent: tuple[str, ...] = ()
    """The files that can go once the rows are in a larger part."""


def ledger_folder(out: str) -> str:
    return state_url(out, "ledger")


class Ledger:
    """An output folder's records, as the view `name`. Making one changes nothing in the folder."""

    def __init__(self, out: str, db: Database, name: str = "records") -> None:
        self.out, self.db, self.name = out, db, name
        self._stored = list_parts(ledger_folder(out))
        empty = db.store(to_parquet(SCHEMA.empty_table()))
        self._copies: dict[str, list[Path]] = {"records": [empty], "claims": [empty]}
        self._damaged: dict[str, set[int]] = {"records": set(), "claims": set()}
        self._format_1: list[str] = []
        self._unmigrated: list[tuple[str, Path]] = []
        self._commits: list[Commit] = []
        self._folding = threading.Lock()
        self._viewed = 0
        self._load_format_1()
        self._load_parts()
        self.refresh()

    def refresh(self) -> bool:
        """Bring the views up to date with what was written since, if anything was."""
        db, name, copies = self.db, self.name, len(self._copies["records"])
        if copies == self._viewed:
            return False
        db.view(f"{name}_claims", self._copies["claims"])
        db.view(f"{name}_parts", self._copies["records"])
        db.expect(db.one(f"SELECT count(*) FROM {name}_parts"))
        # Few inputs have several rows, and hashes find those in a fraction of the memory.
        db.run(
            f"""CREATE OR REPLACE TABLE {name}_older AS
            SELECT id FROM {name}_parts WHERE hash(input) IN (
                SELECT hash(input) FROM {name}_parts GROUP BY ALL HAVING count(*) > 1)
            QUALIFY row_number() OVER (PARTITION BY input ORDER BY run DESC, rank DESC, id) > 1;
            CREATE OR REPLACE VIEW {name}_newest AS
            FROM {name}_parts ANTI JOIN {name}_older USING (id);
            CREATE OR REPLACE VIEW {name} AS FROM {name}_newest WHERE NOT removed"""
        )
        self._viewed = copies
        return True

    def repair(self, lease: Lease) -> None:
        """Migrate format 1, and have those inputs done again whose outputs are in doubt."""
        lease.follow(max((part.number for part in self._stored), default=0))
        earlier = lease.permit.run - 1
        for kind, copy in self._unmigrated:
            write_part(ledger_folder(self.out), 0, kind, copy.read_bytes())
        # With a run's records and its claims both lost, it may have replaced any older output.
        if lost := self._damaged["records"] & self._damaged["claims"]:
            older = f"FROM {self.name} WHERE run < $run AND options <> ''"
            doubted = map(from_row, self.db.rows(older, run=max(lost)))
            self.write((replace(record, options="") for record in doubted), lease, earlier)
        self.write(self._unsettled(), lease, earlier)
        files.remove_all(self._format_1)

    def write(self, records: Iterable[Record], lease: Lease, run: int) -> None:
        for batch in batched(records, _PART_ROWS // 4):
            self._write("records", to_table(batch, run), lease)
        self.refresh()

    def add(self, commit: Commit) -> None:
        """Another thread may be folding meanwhile."""
        self._commits.append(commit)

    def fold(self, lease: Lease, only_if_many: bool = False) -> None:
        """Put the workers' small parts into large ones. The views lag until `refresh`."""
        with self._folding:
            for commits in self._folds(only_if_many):
                if tables := [unpack(commit.rows) for commit in commits if commit.rows]:
                    table = pa.concat_tables(tables).combine_chunks()
                    self._write("claims", _as_claims(table), lease)
                    self._write("records", table, lease)
                files.remove_all(url for commit in commits for url in commit.spent)
                del self._commits[: len(commits)]

    def compact(self, lease: Lease) -> None:
        """Once parts are many or damaged, replace them with the newest rows alone."""
        needed = self.db.one(f"SELECT count(*) FROM {self.name}") // _PART_ROWS
        old = list_parts(ledger_folder(self.out))
        if len(old) <= _LOOSE_PARTS + 3 * needed // 2 and not any(self._damaged.values()):
            return
        # A failure without outputs says nothing once its input has left the corpus.
        newest = f"""SELECT * EXCLUDE (id) FROM {self.name}
            WHERE len(outputs) > 0 OR digest <> '' OR id NOT IN (FROM absent)"""
        new = set()
        for batches in batched(self.db.batches(newest), _PART_ROWS // 8192):
            lease.confirm()
            data = to_parquet(pa.Table.from_batches(batches).cast(SCHEMA))
            new.add(
                write_part(ledger_folder(self.out), lease.permit.run, "records", data, "all").url
            )
        files.remove_all(part.url for part in old if part.url not in new)

    def _folds(self, only_full: bool) -> Iterator[list[Commit]]:
        commits: list[Commit] = []
        size = 0
        for commit in list(self._commits):
            commits.append(commit)
            if (size := size + len(commit.rows)) >= _FOLD_BYTES:
                yield commits
                commits, size = [], 0
        if commits and not only_full:
            yield commits

    def _write(self, kind: str, table: pa.Table, lease: Lease) -> None:
        lease.confirm()
        data = to_parquet(table)
        write_part(ledger_folder(self.out), lease.permit.run, kind, data)
        if kind == "records":
            self._copies[kind].append(self.db.store(data))

    def _load_parts(self) -> None:
        small: dict[str, list[pa.Table]] = {"records": [], "claims": []}
        contents = overlapped(Part.read, self._stored, self.out)
        for part, data in zip(self._stored, contents, strict=True):
            if data is None:
                self._damaged[part.kind].add(part.number)
            elif pq.read_schema(pa.BufferReader(data)) != SCHEMA:
                small[part.kind].append(with_every_column(from_parquet(data)))
                self._copy(part.kind, small[part.kind], _PART_ROWS)
            elif len(data) > _SMALL_PART:
                self._copies[part.kind].append(self.db.store(data))
            else:
                small[part.kind].append(from_parquet(data))
                self._copy(part.kind, small[part.kind], _PART_ROWS)
        for kind, tables in small.items():
            self._copy(kind, tables, 1)

    def _load_format_1(self) -> None:
        small: dict[str, list[pa.Table]] = {"records": [], "claims": []}
        for url, kind, run, rows in format_1_files(self.out):
            self._format_1.append(url)
            if rows is None:  # format 1 kept no claims beside its markers
                self._damaged["records"].add(run)
                self._damaged["claims"].add(run)
            else:
                small[kind].append(rows)
                self._copy(kind, small[kind], _PART_ROWS)
        for kind, tables in small.items():
            self._copy(kind, tables, 1)
        self._unmigrated = [(kind, x) for kind, paths in self._copies.items() for x in paths[1:]]

    def _copy(self, kind: str, tables: list[pa.Table], least_rows: int) -> None:
        """Move tables into one file, if there are enough of them: DuckDB is slow to open one."""
        if len(tables) > 256 or sum(table.num_rows for table in tables) >= least_rows:
            self._copies[kind].append(self.db.store(to_parquet(pa.concat_tables(tables))))
            tables.clear()

    def _unsettled(self) -> Iterable[Record]:
        """Records with the outputs that a worker claimed but never committed."""
        name = self.name
        if len(self._copies["claims"]) == 1:
            return
        self.db.run(
            f"""CREATE OR REPLACE TABLE open_claims AS
            SELECT c.id, input FROM {name}_claims c LEFT JOIN {name}_newest r USING (input)
            WHERE r.run IS NULL OR c.run > r.run OR (c.run = r.run AND r.error <> '')"""
        )
        known = f"FROM {name} SEMI JOIN open_claims USING (input)"
        before = {row["input"]: from_row(row) for row in self.db.rows(known)}
        after: dict[str, Record] = {}
        for claim in map(
            from_row, self.db.rows(f"FROM {name}_claims SEMI JOIN open_claims USING (id)")
        ):
            record = after.get(claim.input) or before.get(claim.input) or replace(claim, outputs={})
            if (outputs := combined(record.outputs, claim.outputs)) != record.outputs:
                after[claim.input] = replace(record, outputs=outputs, options="")
        yield from after.values()


def _as_claims(records: pa.Table) -> pa.Table:
    """A second, smaller copy: should the records be lost, it still says what was written."""
    blank = to_table([Record("", "")], 0).take([0] * records.num_rows)
    kept = ("input", "stem", "origin", "selection", "outputs", "run")
    return pa.table(
        [(records if name in kept else blank)[name] for name in SCHEMA.names], schema=SCHEMA
    )
