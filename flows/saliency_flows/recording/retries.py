"""Which failures a task outwaits, and for how long."""

import os

from saliency_core.errors import Forbidden, MissingFile, PictureError, SaliencyError, UsageError
from saliency_core.io.failures import is_final

_VARIABLE = "SALIENCY_TASK_DELAYS"
_MOST = 50  # Prefect takes no more


def delays() -> list[float]:
    """The seconds before each further attempt."""
    text = os.environ.get(_VARIABLE, "10,30,120,600")
    try:
        return [abs(float(part)) for part in text.split(",") if part.strip()][:_MOST]
    except ValueError:
        raise UsageError(f"{_VARIABLE} is a list of seconds such as 10,60, not {text}.") from None


def may_pass(error: object, trusts_addresses: bool) -> bool:
    """Whether the cause may go away by itself, as an outage or a lost scheduler does.

    A scheduler that does not answer is a typing mistake, unless the run `trusts_addresses`.
    """
    if not isinstance(error, SaliencyError):
        return False
    cause = error.__cause__ or error.__context__
    if isinstance(error, UsageError):
        is_silence = isinstance(cause, ConnectionError) or (
            type(cause) is OSError and not cause.errno
        )
        return trusts_addresses and is_silence
    if isinstance(error, MissingFile | Forbidden | PictureError):
        return False
    return cause is None or isinstance(cause, SaliencyError) or not is_final(cause)
