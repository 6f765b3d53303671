"""Messages for the person who runs a command. All go to standard error."""

import logging
import os
import re
from contextlib import suppress

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Nobody reads the messages any more, which is no reason to stop the work."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


# Names of files are shown as they are: no markup, and no line breaks that would split a path.
console = _Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

transcript = logging.getLogger("saliency_flows.transcript")
"""A copy of all that is said, for a flow run's log."""
transcript.setLevel(logging.INFO)
transcript.propagate = False

_NAMED = 3
_CONTROL_CODES = {
    code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) != "\n"
}


_OPTION = re.compile(r"(?<![^\s(])--(?!cluster|workers|device|cron|timezone)([a-z][a-z-]*)")
_as_keys = False


def name_options_as_keys() -> None:
    """From now on, advise `mask_suffix` in place of `--mask-suffix`, as an experiment spells it."""
    global _as_keys
    _as_keys = True


def say(message: str) -> None:
    show(message)
    transcript.info(escaped(message))


def warn(message: str) -> None:
    show(message)
    transcript.warning(escaped(message))


def show(message: str) -> None:
    """Print what a flow run's log has already."""
    with suppress(OSError):  # a terminal that has hung up, or a log on a full disk
        console.print(escaped(message))


def name_some(what: str, names: list[str]) -> None:
    if names:
        shown = ", ".join(names[:_NAMED]) + (", …" if names[_NAMED:] else "")
        say(f"{what}: {len(names):,} ({shown}).")


def escaped(message: str) -> str:
    """With any terminal control code and any undecodable byte spelt out."""
    if _as_keys:
        message = _OPTION.sub(lambda option: option[1].replace("-", "_"), message)
    return message.translate(_CONTROL_CODES).encode(errors="backslashreplace").decode()
