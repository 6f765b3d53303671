"""Choosing rows of the table with one SQL expression, which can read nothing but the row."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa

from saliency_core.errors import UsageError
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.results import FILE_COLUMNS, SCHEMA, Row, to_table

_CHANGING = {"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "now", "today"}
_lock = threading.Lock()


def check_where(expression: str, before_pictures: bool = True) -> set[str]:
    """The columns that the expression reads. Raises UsageError if it is no condition on a row."""
    with _database(expression) as (connection, parsed):
        tree = connection.execute("SELECT json_serialize_sql($1)", [f"SELECT {parsed}"]).fetchall()
        nodes = list(_nodes(json.loads(tree[0][0])))
        if any(node.get("class") in ("SUBQUERY", "WINDOW") for node in nodes):
            raise _wrong(expression, "it sees one row at a time, so it can hold no query")
        if any(node.get("function_name") in _CHANGING for node in nodes):
            raise _wrong(
                expression, "every run must choose alike. For a tenth, use hash(path) % 10 = 0"
            )
        rows = connection.from_arrow(SCHEMA.empty_table())
        rows.filter(parsed)  # which refuses aggregates
        if (kinds := [str(kind) for kind in rows.project(parsed).types]) != ["BOOLEAN"]:
            raise _wrong(expression, f"it gives {kinds[0]}, not true or false")
    columns = {name.lower() for node in nodes for name in node.get("column_names", ())[:1]}
    if before_pictures and (late := sorted(columns.intersection(FILE_COLUMNS))):
        raise _wrong(expression, f"it chooses before pictures are written, so {late[0]} is null")
    numbers = [x.name for x in SCHEMA if pa.types.is_integer(x.type) or x.type == pa.float64()]
    matching(expression, to_table([dict.fromkeys(numbers, 1)]))
    return columns


def matching(expression: str, rows: pa.Table | pa.RecordBatch) -> list[bool]:
    """For each row. As in SQL, null does not match."""
    with _database(expression) as (connection, parsed):
        found = connection.from_arrow(pa.table(rows)).project(parsed).fetchall()
    return [bool(value) for (value,) in found]


def check_options(options: OutputOptions, model_id: str) -> None:
    """Refuse a filter that is wrong, or that this model could never pass or fail."""
    columns = set() if options.where is None else check_where(options.where)
    if model_id.startswith("hs-") and (options.min_confidence or "confidence" in columns):
        raise UsageError("hs gives no confidence, so a filter on it needs a trained model.")


def with_status(row: Row, options: OutputOptions) -> Row:
    """A measured row, as `ok` if it passes every filter, and else as `filtered`."""
    row = row | {"status": "ok"}
    sure = row["confidence"] is None or row["confidence"] >= options.min_confidence
    wanted = sure and row["salient_share"] >= options.min_share
    if wanted and options.where is not None:
        (wanted,) = matching(options.where, to_table([row]))
    return row if wanted else row | {"status": "filtered"}


@contextmanager
def _database(expression: str) -> Iterator[tuple[Any, Any]]:
    import duckdb

    try:
        with _lock:
            yield _connection(), duckdb.SQLExpression(expression)
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\n\nLINE")[0].split())
        raise _wrong(expression, cause.split("Error: ", 1)[-1]) from None


@cache
def _connection() -> Any:
    import duckdb

    settings: dict[str, Any] = {
        "threads": 1,
        "memory_limit": "256MB",
        "temp_directory": "",
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    connection = duckdb.connect(config=settings)
    connection.execute(
        "SET enable_external_access = false; SET lock_configuration = true"
    ).fetchall()
    return connection


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _wrong(expression: str, cause: str) -> UsageError:
    return UsageError(f"Wrong --where {expression!r}: {cause.rstrip('.!')}.")
