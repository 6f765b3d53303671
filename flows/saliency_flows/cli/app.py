"""The `saliency` command."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Annotated

import typer

from saliency_core.errors import SaliencyError, UsageError
from saliency_flows import require_supported_system
from saliency_flows.cli.options import prefect_is_configured
from saliency_flows.mode import run_directly

COMMANDS = (
    "predict",
    "review",
    "extract",
    "train",
    "test",
    "evaluate",
    "compare",
    "run",
    "schedule",
    "status",
    "import-model",
    "export-model",
    "fetch",
    "explain",
    "reproduce",
)

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, name="saliency"
)
for _name in COMMANDS:
    app.command(_name)(import_module(f"saliency_flows.cli.{_name.replace('-', '_')}").command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("saliency-flows"))
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find the salient objects in whole corpora of photos."""
    if context.invoked_subcommand not in ("run", "schedule"):
        run_directly(unless=prefect_is_configured)
    else:
        import_module("saliency_flows.console").name_options_as_keys()


def _stop(number: int, _frame: object) -> None:
    # A second signal ends the process at once. Its children notice, and end too.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)
    with suppress(OSError):
        os.write(2, b"\nStopping. The same command goes on from here.\n")
    raise SystemExit(128 + number)


def _prepare_process() -> None:
    require_supported_system()
    # A file that is opened later must not take the number of a stream that was closed.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(null, True)
    os.close(null)
    # Names of files are UTF-8 in every table and on every worker, whatever the locale.
    if sys.getfilesystemencoding() != "utf-8":
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONUTF8": "1"})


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
        _prepare_process()
        app()
    except SaliencyError as error:
        from saliency_flows.console import say

        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
