"""Requests to storage servers, which are retried through a short outage."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception, stop_before_delay, wait_exponential

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.io.failures import failure, is_final
from saliency_core.io.urls import CHAIN, Location, describe, display, store_of

T = TypeVar("T")


def is_s3(url: Location) -> bool:
    return os.fspath(url).startswith(("s3://", "s3a://"))


def is_hub(url: Location) -> bool:
    """Hugging Face's file system caches listings whatever it is told, and limits API calls."""
    return os.fspath(url).startswith("hf://")


def filesystem(url: Location) -> tuple[Any, str]:
    """The fsspec file system of a URL, with no cache of listings, and the path within it."""
    text = os.fspath(url)
    if CHAIN.search(text):
        return _connect(text, os.getpid())
    fs = _connect(store_of(text) if "://" in text else "/", os.getpid())[0]
    return fs, fs._strip_protocol(text)


def request(verb: str, url: Location, call: Callable[[Any, str], T]) -> T:
    fs, path = filesystem(url)
    return retrying(verb, url, lambda: call(fs, path))


def retrying(verb: str, url: Location, call: Callable[[], T]) -> T:
    """Make a call to a server, again and again while it is down, up to a limit."""
    attempts = Retrying(
        retry=retry_if_exception(lambda error: not is_final(error)),
        wait=wait_exponential(multiplier=0.25, max=4),
        stop=stop_before_delay(float(os.environ.get("SALIENCY_RETRY_SECONDS", "30"))),
        reraise=True,
    )
    try:
        return attempts(call)
    except SaliencyError:
        raise
    except Exception as error:  # each storage library has its own kinds
        raise failure(verb, url, error) from None


@lru_cache(maxsize=64)
def _connect(root: str, process: int) -> tuple[Any, str]:
    import fsspec

    try:
        return fsspec.url_to_fs(root, use_listings_cache=False, skip_instance_cache=True)
    except (ImportError, ValueError) as error:
        raise UsageError(f"Cannot open {display(root)}: {describe(error)}.") from None
    except Exception as error:
        raise failure("open", root, error) from None
