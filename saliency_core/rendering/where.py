"""Choosing rows of the table with one SQL expression, which can read nothing but the row."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa

from saliency_core.errors import UsageError
from saliency_core.models.base import Model
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.results import FILE_COLUMNS, SCHEMA, Row, to_table

_KEYWORDS = {"localtime", "localtimestamp", "user", "session_user"}
"""SQL calls these without brackets, and so all that start with `current_`."""
_ALSO_CHANGING = {"age", "version", "getenv"}
"""DuckDB lists these as consistent."""
_lock = threading.Lock()


def check_where(expression: str, before_pictures: bool = True) -> set[str]:
    """The columns that the expression reads. Raises UsageError if it is no condition on a row."""
    with _database(expression) as (connection, parsed):
        nodes = _parsed(connection, parsed)
        if any(node.get("class") in ("SUBQUERY", "WINDOW") for node in nodes):
            raise _wrong(expression, "it sees one row at a time, so it can hold no query")
        if changing := _changing(connection, nodes):
            raise _wrong(
                expression,
                f"every run must choose alike, and {changing} may give another value. Write the "
                "value out or, for a tenth of the photos, use md5_number(path) % 10 = 0",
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


def check_options(options: OutputOptions, model: Model) -> None:
    """Refuse a filter that is wrong, or that this model could never pass or fail."""
    columns = set() if options.where is None else check_where(options.where)
    if not model.has_confidence and (options.min_confidence or "confidence" in columns):
        raise UsageError(
            f"{model.id} gives no confidence, so a filter on it needs a model like default."
        )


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


def _changing(connection: Any, nodes: list[dict[str, Any]]) -> str | None:
    """A function among the nodes whose value depends on more than its arguments."""
    called = {node["function_name"].lower() for node in nodes if "function_name" in node}
    bare = {name.lower() for node in nodes for name in node.get("column_names", ())[:1]}
    named = called & _ALSO_CHANGING or (called | bare) & _KEYWORDS
    if named := named or {name for name in called | bare if name.startswith("current_")}:
        return min(named)
    known = """SELECT function_name, stability, macro_definition FROM duckdb_functions()
        WHERE list_contains($1, function_name) ORDER BY ALL"""
    for name, stability, macro in (
        connection.execute(known, [[*called]]).fetchall() if called else ()
    ):
        inner = [x for x in _parsed(connection, macro or "1") if x.get("function_name") != name]
        # Macros call `error`, which is volatile only so that it is not run early.
        if (stability not in (None, "CONSISTENT") and name != "error") or _changing(
            connection, inner
        ):
            return name
    return None


def _parsed(connection: Any, expression: object) -> list[dict[str, Any]]:
    tree = connection.execute("SELECT json_serialize_sql($1)", [f"SELECT {expression}"]).fetchall()
    return list(_nodes(json.loads(tree[0][0])))


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _wrong(expression: str, cause: str) -> UsageError:
    return UsageError(f"Wrong --where {expression!r}: {cause.rstrip('.!')}.")
