"""Typed settings, read from TOML."""

import difflib
import tomllib
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from saliency_core.errors import Forbidden, MissingFile, UsageError
from saliency_core.io import files, urls


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def read_toml(url: urls.Location) -> dict[str, Any]:
    try:
        return tomllib.loads(files.read_bytes(url).decode("utf-8-sig"))
    except (MissingFile, Forbidden) as error:
        raise UsageError(str(error)) from error
    except ValueError as error:
        raise UsageError(f"{urls.display(url)} is not TOML in UTF-8: {error}.") from error


def load_toml(url: urls.Location, kind: type[S]) -> S:
    return validate(read_toml(url), kind, urls.display(url))


def validate(table: Any, kind: type[S], source: str) -> S:
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(problem["loc"][-1]), _keys(kind), n=1)
            hint = f"; did you mean {close[0]}?" if close else "."
            raise UsageError(f"{source} has an unknown setting {key}{hint}") from error
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        raise UsageError(f"{source}: {key + ': ' if key else ''}{reason}.") from error


def _keys(kind: type[Settings]) -> list[str]:
    schema = kind.model_json_schema()
    tables = [schema, *schema.get("$defs", {}).values()]
    return [key for table in tables for key in table.get("properties", {})]
