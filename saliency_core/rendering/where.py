"""Choosing rows of the table with one SQL expression, which can read nothing but the row."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.fields import called, chosen
from saliency_core.inputs.samples import as_text
from saliency_core.models.base import Model
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.results import FILE_COLUMNS, SCHEMA, Row, copied_name, to_table

_KEYWORDS = {"localtime", "localtimestamp", "user", "session_user"}
"""SQL calls these without brackets, and so all that start with `current_`."""
_ALSO_CHANGING = {"age", "version", "getenv"}
"""DuckDB lists these as consistent."""
_lock = threading.Lock()


def check_where(expression: str, before_pictures: bool = True) -> set[str]:
    """The columns that the expression reads. Raises UsageError if it is no condition on a row."""
    with _database(expression) as connection:
        nodes = _parsed(connection, expression)
        if any(node.get("class") in ("SUBQUERY", "WINDOW") for node in nodes):
            raise _wrong(expression, "it sees one row at a time, so it can hold no query")
        if changing := _changing(connection, nodes):
            raise _wrong(
                expression,
                f"every run must choose alike, and {changing} may give another value. Write the "
                "value out or, for a tenth of the photos, use md5_number(path) % 10 = 0",
            )
        condition = _with_sources(expression, frozenset())
        rows = connection.from_arrow(SCHEMA.empty_table().drop_columns("source"))
        rows.filter(condition)  # which refuses aggregates
        (kind, *_) = map(str, rows.project(condition).types)
        if kind != "BOOLEAN" and str(condition) != "NULL":
            raise _wrong(expression, f"it gives {kind}, not true or false")
    columns = {name.lower() for node in nodes for name in node.get("column_names", ())[:1]}
    if before_pictures and (late := sorted(columns.intersection(FILE_COLUMNS))):
        raise _wrong(expression, f"it chooses before pictures are written, so {late[0]} is null")
    numbers = [x.name for x in SCHEMA if pa.types.is_integer(x.type) or x.type == pa.float64()]
    matching(expression, to_table([dict.fromkeys(numbers, 1)]), {})
    return columns


@lru_cache(maxsize=16)
def source_fields(expression: str) -> tuple[str, ...]:
    """The names that follow `source.` in an expression."""
    with _database(expression) as connection:
        return tuple(dict.fromkeys(filter(None, map(_field_of, _parsed(connection, expression)))))


def wanted_fields(options: OutputOptions) -> tuple[str, ...]:
    """The source's fields that the filter reads, or that are copied."""
    read = () if options.where is None else source_fields(options.where)
    return tuple(dict.fromkeys([*read, *options.copy_fields]))


def matching(
    expression: str, rows: pa.Table | pa.RecordBatch, source: Mapping[str, pa.Array]
) -> list[bool]:
    """For each row. As in SQL, null does not match. A field that `source` lacks is null."""
    table = pa.table(rows)
    known = {name: x for name, x in source.items() if x.null_count < len(x)}
    for name, values in known.items():
        table = table.append_column(f"source.{name}", values)
    with _database(expression) as connection:
        condition = _with_sources(expression, frozenset(known))
        found = connection.from_arrow(table).project(condition).fetchall()
    return [bool(value) for (value,) in found]


def matching_results(expression: str, rows: pa.RecordBatch) -> list[bool]:
    """For rows of `results/`, whose source has only the fields that were copied."""
    copied = {name: rows[x.name] for x in rows.schema if (name := copied_name(x))}
    source = {name: copied.get(called(name, copied) or "") for name in source_fields(expression)}
    for name in (name for name, values in source.items() if values is None):
        there = f"only {', '.join(copied)}" if copied else "and no other"
        raise _wrong(expression, f"predict has not copied the field {name}, {there}")
    return matching(expression, rows, source)


def check_options(options: OutputOptions, model: Model) -> None:
    """Refuse a filter that is wrong, or that this model could never pass or fail."""
    columns = set() if options.where is None else check_where(options.where)
    if not model.has_confidence and (options.min_confidence or "confidence" in columns):
        raise UsageError(
            f"{model.id} gives no confidence, so a filter on it needs a model like default."
        )


def with_status(row: Row, options: OutputOptions) -> Row:
    """A measured row, as `ok` if it passes every filter, and else as `filtered`.

    Of its `fields`, which are the source's, it keeps those that are copied.
    """
    row = row | {"status": "ok"}
    fields = chosen(row.pop("fields", {}), wanted_fields(options))
    copied = {name: fields[name] for name in options.copy_fields}
    row["source"] = json.dumps(copied) if copied else None
    sure = row["confidence"] is None or row["confidence"] >= options.min_confidence
    wanted = sure and row["salient_share"] >= options.min_share
    if wanted and options.where is not None:
        read = source_fields(options.where)
        try:
            (wanted,) = matching(
                options.where, to_table([row]), {x: as_array([fields[x]]) for x in read}
            )
        except UsageError as error:
            if not read:
                raise
            raise PictureError(f"Wrong field: {error}") from None
    return row if wanted else row | {"status": "filtered"}


def as_array(values: list[Any]) -> pa.Array:
    """Values of JSON in the type that holds them all, or failing that as text."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array(map(as_text, values), pa.string())


@contextmanager
def _database(expression: str) -> Iterator[Any]:
    import duckdb

    try:
        with _lock:
            yield _connection()
    except duckdb.Error as error:
        cause = " ".join(str(error).partition("\n\nLINE")[0].split())
        raise _wrong(expression, cause.split("Error: ", 1)[-1]) from None


@lru_cache(maxsize=64)
def _with_sources(expression: str, known: frozenset[str]) -> Any:
    """The expression with each `source.NAME` as one column, or as a NULL that fits any type."""
    import duckdb

    tree, null = _tree(_connection(), expression), _parsed(_connection(), "NULL")
    for node in [node for node in _nodes(tree) if _field_of(node)]:
        if (name := _field_of(node)) in known:
            node["column_names"] = [f"source.{name}"]
        else:
            node.clear()
            node.update(next(each for each in null if each.get("class") == "CONSTANT"))
    query = _connection().execute("SELECT json_deserialize_sql($1)", [json.dumps(tree)]).fetchall()
    return duckdb.SQLExpression(query[0][0].removeprefix("SELECT "))


def _field_of(node: dict[str, Any]) -> str:
    first, *rest = node.get("column_names") or [""]
    return ".".join(rest) if first.lower() == "source" else ""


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


def _tree(connection: Any, expression: str) -> Any:
    import duckdb

    query = f"SELECT {duckdb.SQLExpression(expression)}"
    return json.loads(connection.execute("SELECT json_serialize_sql($1)", [query]).fetchall()[0][0])


def _parsed(connection: Any, expression: str) -> list[dict[str, Any]]:
    return list(_nodes(_tree(connection, expression)))


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _wrong(expression: str, cause: str) -> UsageError:
    return UsageError(f"Wrong --where {expression!r}: {cause.rstrip('.!')}.")
