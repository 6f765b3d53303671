"""Messages for the person who runs a command. All go to standard error."""

from rich.console import Console

# Names of files are shown as they are: no markup, and no line breaks that would split a path.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

_CONTROL_CODES = {
    code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160)) if chr(code) != "\n"
}


def say(message: str) -> None:
    """Print a message, with any terminal control code in it spelt out."""
    console.print(message.translate(_CONTROL_CODES))
