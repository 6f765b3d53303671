"""How far a job has come, as a bar on a terminal and as occasional lines in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.progress import BarColumn, Progress, TextColumn

from saliency_flows.console import console, say

_LOG_SECONDS = 30

watcher: ContextVar[Callable[[str, float], None]] = ContextVar("watcher", default=lambda *_: None)
"""Told what each bar says, and the share that is done."""


def describe(done: int, total: int, unit: str, seconds: float) -> str:
    """With the unit "%", the count is a share and no rate is given."""
    count = f"{100 * done // total}%" if unit == "%" else f"{done:,} of {total:,} {unit}"
    if not done or not seconds:
        return count
    rate = done / seconds
    if unit != "%":
        count += f", {rate:,.1f} a second" if rate >= 0.1 else f", {rate * 3600:,.1f} an hour"
    if done >= total:
        return f"{count}, in {timedelta(seconds=round(seconds))}"
    return f"{count}, {timedelta(seconds=round((total - done) / rate))} left"


@contextmanager
def progress(label: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the number of units done so far."""
    started = logged = time.monotonic()
    ended = False
    columns = (TextColumn(label), BarColumn(), TextColumn("{task.description}"))
    bar = Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False)
    task = bar.add_task(describe(0, total, unit, 0), total=total)
    watch = watcher.get()
    watch(f"{label}: {describe(0, total, unit, 0)}", 0)

    def show(done: int) -> None:
        nonlocal logged, ended
        now = time.monotonic()
        text = describe(done, total, unit, now - started)
        bar.update(task, completed=done, description=text)
        watch(f"{label}: {text}", done / total)
        due = not ended and (done >= total or now - logged > _LOG_SECONDS)
        if due and not console.is_interactive:
            logged, ended = now, done >= total
            say(f"{label}: {text}")

    if not console.is_interactive:
        yield show
        return
    with bar:
        yield show
