"""Messages for the person who runs a command. All go to standard error."""

import logging

from rich.console import Console

# Names of files are shown as they are: no markup, and no line breaks that would split a path.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

transcript = logging.getLogger("saliency_flows.transcript")
"""A copy of all that is said, for a flow run's log."""
transcript.setLevel(logging.INFO)
transcript.propagate = False

_CONTROL_CODES = {
    code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) != "\n"
}


def say(message: str) -> None:
    """Print a message, with any terminal control code in it spelt out."""
    text = message.translate(_CONTROL_CODES).encode(errors="backslashreplace").decode()
    console.print(text)
    transcript.info(text)
