"""DuckDB over Parquet files in a temporary folder, within a bound on memory."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from saliency_core.errors import StorageError
from saliency_core.io import urls
from saliency_core.io.batches import batched

T = TypeVar("T")

_LEAST_MEMORY, _MOST_MEMORY = 100 << 20, 8 << 30
_MEMORY_A_ROW = 80
_BATCH = 8192


class Database:
    """It can read and write nothing but `scratch`, and it downloads no extension.

    Threads may share it. They take turns, since a connection has one result at a time.
    """

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._numbers = count()
        self._turn = threading.RLock()
        self._memory = _LEAST_MEMORY
        settings: dict[str, Any] = {
            "threads": 1,
            "memory_limit": f"{_LEAST_MEMORY}B",
            "temp_directory": str(scratch / "spill"),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
        }
        self._connection: Any = duckdb.connect(config=settings)
        self.run(f"SET allowed_directories = [{_quoted(scratch)}]")
        self.run("SET enable_external_access = false; SET enable_progress_bar = false")

    def close(self) -> None:
        self._connection.interrupt()
        self._connection.close()
        # Freed now: DuckDB aborts the process if a daemon thread collects it while Python exits.
        del self._connection

    def expect(self, rows: int) -> None:
        """Above a million rows, a fixed amount of memory would cost too much time."""
        with self._turn:
            self._allow(rows * _MEMORY_A_ROW)

    def run(self, sql: str, **values: Any) -> list[tuple[Any, ...]]:
        """Of several statements, only the last can take values."""
        with self._turn:
            *first, last = self._connection.extract_statements(sql)
            for statement in first:
                self._within_memory(partial(self._connection.execute, statement))
            return self._within_memory(lambda: self._connection.execute(last, values).fetchall())

    def one(self, sql: str, **values: Any) -> Any:
        (row,) = self.run(sql, **values)
        return row[0] if len(row) == 1 else row

    def batches(self, sql: str, **values: Any) -> Iterator[pa.RecordBatch]:
        """Other queries may run meanwhile."""
        path = self.export(sql, **values)
        with _failing(), pq.ParquetFile(path) as file:
            path.unlink()
            yield from file.iter_batches(_BATCH, use_threads=False)

    def rows(self, sql: str, **values: Any) -> Iterator[dict[str, Any]]:
        return (row for batch in self.batches(sql, **values) for row in batch.to_pylist())

    def store(self, data: bytes) -> Path:
        path = self._new_path()
        with _failing():
            path.write_bytes(data)
        return path

    def spool(self, tables: Iterable[pa.Table | pa.RecordBatch], schema: pa.Schema) -> Path:
        path = self._new_path()
        with _failing(), pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for table in tables:
                writer.write(table)
        return path

    def spool_rows(self, rows: Iterable[tuple], schema: pa.Schema) -> Path:
        columns = (list(zip(*batch, strict=True)) for batch in batched(rows, 16_384))
        return self.spool((pa.Table.from_arrays(each, schema=schema) for each in columns), schema)

    def export(self, sql: str, **values: Any) -> Path:
        def spooled() -> Path:
            reader = self._connection.sql(sql, params=values).to_arrow_reader(_BATCH)
            return self.spool(reader, reader.schema)

        with self._turn:
            return self._within_memory(spooled)

    def view(self, name: str, paths: Sequence[Path], with_id: bool = True) -> None:
        """The files' rows, each with an `id` that stays the same as more files are appended."""
        row_id = ", (file_index::BIGINT << 32) + file_row_number AS id" if with_id else ""
        self.run(
            f"""CREATE OR REPLACE VIEW {name} AS SELECT *{row_id}
            FROM read_parquet([{", ".join(map(_quoted, paths))}], hive_partitioning = false)"""
        )

    def _allow(self, memory: int) -> bool:
        if (memory := min(memory, _MOST_MEMORY)) <= self._memory:
            return False
        self._memory = memory
        self._connection.execute(f"SET memory_limit = '{memory}B'")
        return True

    def _within_memory(self, query: Callable[[], T]) -> T:
        """DuckDB spills most of what it holds, but it cannot say beforehand how much it cannot."""
        while True:
            try:
                with _failing():
                    return query()
            except StorageError as error:
                if "Out of Memory" not in str(error) or not self._allow(self._memory * 3 // 2):
                    raise

    def _new_path(self) -> Path:
        return self._scratch / f"{next(self._numbers)}.parquet"


def _quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except (OSError, duckdb.OperationalError) as error:
        cause = urls.describe(error)[:300]
        raise StorageError(
            f"Cannot keep the plan in the temporary folder (TMPDIR): {cause}."
        ) from None
