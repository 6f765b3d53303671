"""Whether this process runs flows through Prefect, whose import alone takes a second."""

from collections.abc import Callable
from functools import cache

_wanted: Callable[[], bool] | None = None


def run_directly(unless: Callable[[], bool] = lambda: False) -> None:
    """Make flows and tasks plain functions. Call it before any of them is imported."""
    global _wanted
    _wanted = cache(unless)


def uses_prefect() -> bool:
    return _wanted is None or _wanted()
