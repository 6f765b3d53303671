"""What Prefect is told of a run's parameters: real places, and never a secret."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from prefect.utilities.annotations import opaque
from pydantic import BaseModel

from saliency_core.inputs.entries import Entry
from saliency_core.inputs.members import file_of
from saliency_core.inputs.pairs import Pair, Pairing
from saliency_core.io import urls
from saliency_flows.cluster.handle import Cluster

_MOST_LISTED = 100
_MOST_NAMED = 3
_SAYS_LITTLE = ("images", "masks", "maps")


def recorded(value: Any) -> Any:
    """The value as JSON. Photos that have been listed already stand as the place they lie in."""
    value = _plain(value)
    if isinstance(value, str | os.PathLike):
        return urls.display(value).encode(errors="backslashreplace").decode()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Cluster):
        return recorded({key: getattr(value, key) for key in ("address", "workers", "device")})
    if isinstance(value, BaseModel | Mapping):
        return {str(name): recorded(item) for name, item in dict(value).items()}
    if isinstance(value, list | tuple | set):
        items = list(value)
        rest = [f"and {len(items) - _MOST_LISTED:,} more"] if items[_MOST_LISTED:] else []
        return [*map(recorded, items[:_MOST_LISTED]), *rest]
    return f"<{type(value).__name__}>"


def short_name(value: Any) -> str:
    """The end of a path, or those of a few."""
    value = _plain(value)
    if isinstance(value, list | tuple):
        more = f" and {len(value) - _MOST_NAMED:,} more" if value[_MOST_NAMED:] else ""
        return ", ".join(map(short_name, value[:_MOST_NAMED])) + more
    if not isinstance(value, str | os.PathLike):
        return "the given photos"
    name = urls.basename(value)
    return recorded(f"{urls.basename(urls.parent(value))}/{name}" if name in _SAYS_LITTLE else name)


def run_name(flow: str, signature: inspect.Signature, parameters: dict[str, Any]) -> str:
    name = f"{flow} {short_name(parameters.get(next(iter(signature.parameters))))}"
    out = parameters.get("out") or parameters.get("store")
    return f"{name} → {short_name(out)}" if out else name


def _plain(value: Any) -> Any:
    value = value.unwrap() if isinstance(value, opaque) else value
    value = value.pairs if isinstance(value, Pairing) else getattr(value, "file", value)
    if not (isinstance(value, list) and value and isinstance(value[0], Pair | Entry)):
        return value
    entries = (x for item in value for x in (item[1:3] if isinstance(item, Pair) else [item]))
    places = list({urls.display(file_of(entry.url)) for entry in entries})
    shared = os.path.commonprefix(places)  # noqa: RUF071 (commonpath would break a URL's //)
    return shared if len(places) == 1 else shared.rpartition("/")[0] or "/"
