"""What an error from a disk or a server means."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from saliency_core.errors import Forbidden, MissingFile, SaliencyError, StorageError
from saliency_core.io.urls import (
    Location,
    describe,
    display,
)

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


@contextmanager
def failing(verb: str, url: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(verb, url, error) from None
    except UnicodeEncodeError:
        raise StorageError(
            f"Cannot {verb} {display(url)} under this locale. Set PYTHONUTF8=1."
        ) from None


def failure(verb: str, url: Location, error: Exception) -> StorageError:
    start = f"Cannot {verb} {display(url)}"
    if verb == "read" and getattr(error, "errno", None) in (errno.ELOOP, errno.ENAMETOOLONG):
        return MissingFile(f"{start}: {describe(error)}.")
    if _is_absent(error) and verb != "write":
        return MissingFile(f"{start}: there is no such file.")
    if verb == "read" and _is_the_links_fault(error):
        return MissingFile(f"{start}: {describe(error)}.")
    cause = error.__cause__ if isinstance(error, _ABSENT) and error.__cause__ else error
    return (Forbidden if _is_refusal(error) else StorageError)(f"{start}: {describe(cause)}.")


def is_final(error: BaseException) -> bool:
    """Whether trying again would change nothing."""
    return (
        not isinstance(error, Exception)
        or isinstance(error, SaliencyError)
        or _is_absent(error)
        or isinstance(error, (FileExistsError, NotImplementedError))
        or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or _is_refusal(error)
        or _is_the_links_fault(error)
        or "Credential" in type(error).__name__
    )


def _status(error: BaseException) -> int | None:
    """The HTTP status, which each library keeps somewhere else, and gcsfs only in its message."""
    if type(error) is OSError and str(error).startswith("Forbidden: "):
        return 403
    holders = error, getattr(error, "response", None)
    found = (getattr(x, y, None) for x in holders for y in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int)), None)


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or _status(error) in (401, 403)


def _is_absent(error: Exception) -> bool:
    if _status(error) == 404:
        return True
    # The HTTP file system reports a server that is down or busy as a file that is missing.
    cause = error.__cause__
    from_http = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    status = getattr(cause, "status", 500)
    return isinstance(error, _ABSENT) and not (
        from_http and (status >= 500 or status in (408, 429))
    )


def _is_the_links_fault(error: Exception) -> bool:
    """Whether a web server is well, and has said that this one address gives nothing."""
    status = getattr(error, "status", None)
    if type(error).__name__ in ("InvalidURL", "InvalidUrlClientError", "TooManyRedirects"):
        return True
    return isinstance(status, int) and 400 <= status < 500 and status not in (401, 403, 408, 429)
