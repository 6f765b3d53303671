"""The `saliency` command."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from saliency_core.errors import SaliencyError, UsageError

COMMANDS = (
    "predict",
    "extract",
    "train",
    "evaluate",
    "compare",
    "run",
    "schedule",
    "status",
    "fetch",
    "explain",
    "reproduce",
)

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, name="saliency"
)
for _name in COMMANDS:
    app.command(_name)(import_module(f"saliency_flows.cli.{_name}").command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("saliency-flows"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the salient objects in whole corpora of photos."""


def _stop(number: int, _frame: object) -> None:
    # A second signal ends the process at once. Its children notice, and end too.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)
    os.write(sys.stderr.fileno(), b"\nStopping. The same command goes on from here.\n")
    raise SystemExit(128 + number)


def main() -> None:
    # Imports make some 300,000 lasting objects. Searching them for garbage, again and again and
    # once more at exit, would be a third of a small job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Commands say what matters themselves. Prefect's own log still goes to its server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app()
    except SaliencyError as error:
        from saliency_flows.console import say

        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
