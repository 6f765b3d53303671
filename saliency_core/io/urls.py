"""Paths and fsspec URLs as text: joining them, and showing them without their secrets."""

import os
import re
from pathlib import Path

Location = str | os.PathLike[str]
_URL = re.compile(r"(?:\w+::)*[a-zA-Z][\w+.-]+://")
CHAIN = re.compile(r"(?=::[a-zA-Z][\w+.-]+://)")
_PASSWORD = re.compile(r"(?<=://)[^\s/:@\[]*:(?![0-9]*/)[^\s@]*@(?:[^\s/]*@)?")
"""With its user. It may hold a slash, as AWS keys do, but digits before a slash are a port."""
_TOKEN = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?<!\baz://)[^\s/]*@")
"""In Azure's URLs, what stands before the @ is the container."""
_QUERY = re.compile(r"(https?://[^\s?]*)\?[^\s'\"]*")
_SECRET_NAME = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|API_KEY")


def is_local(url: Location) -> bool:
    text = os.fspath(url)
    return text.startswith("file://") or not _URL.match(text)


def absolute(url: Location) -> str:
    """A spelling that means the same in a process with another working folder."""
    text = os.fspath(url)
    if is_local(text):
        return os.path.abspath(Path(text.removeprefix("file://")).expanduser())  # noqa: PTH100
    return text if text.endswith("://") else text.rstrip("/")


def local_path(url: Location) -> Path:
    return Path(os.fspath(url).removeprefix("file://")).expanduser()


def join(folder: Location, *names: str) -> str:
    first, *chained = CHAIN.split(os.fspath(folder))
    return "/".join([first.removesuffix("/"), *names]) + "".join(chained)


def parent(url: Location) -> str:
    first, *chained = CHAIN.split(absolute(url))
    return (first.rpartition("/")[0] or "/") + "".join(chained)


def store_of(url: Location) -> str:
    """The scheme, with the bucket or the host."""
    return "/".join(os.fspath(url).split("/")[:3])


def basename(url: Location) -> str:
    return CHAIN.split(display(absolute(url)))[0].rpartition("/")[2]


def display(text: Location) -> str:
    """A URL, or a message that may quote one, without passwords, signatures and keys."""
    text = os.fspath(text)
    if "://" not in text:
        return text
    return _QUERY.sub(r"\1", _TOKEN.sub("", _PASSWORD.sub("", text)))


def describe(error: BaseException) -> str:
    """The cause of an error, fit for a log or a report."""
    cause = display(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    for name, value in os.environ.items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            cause = cause.replace(value, "***")
    return " ".join(cause.split()).rstrip(".")
