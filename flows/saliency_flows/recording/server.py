"""The Prefect API that flows report to: the configured one, or a server of our own."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings

from saliency_core.errors import UsageError
from saliency_core.io import urls
from saliency_flows.cluster.children import ChildProcess, temporary_folder
from saliency_flows.console import say

_DRAIN_SECONDS = 10


def configured_api() -> str | None:
    return PREFECT_API_URL.value() or None


@contextmanager
def prefect_api() -> Iterator[None]:
    """Make sure that there is an API to report to, for the length of the block."""
    if api := configured_api():
        _check(api)
        yield
        return
    # Prefect's own temporary server outlives SIGTERM, and hangs its client after Ctrl-C.
    say("Starting a temporary Prefect server.")
    with (
        own_server() as url,
        temporary_settings({PREFECT_API_URL: f"{url}/api", PREFECT_UI_URL: url}),
    ):
        try:
            yield
        finally:
            # Left for later, these would keep the process waiting for a server that has gone.
            for sender in (APILogWorker, EventsWorker):
                sender.drain_all(timeout=_DRAIN_SECONDS)


@contextmanager
def own_server(database: str | None = None) -> Iterator[str]:
    """The URL of a new server on loopback. With no `database`, its history ends with it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    home = temporary_folder()
    settings = {
        "PREFECT_HOME": str(home),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": database
        or f"sqlite+aiosqlite:///{home}/prefect.db",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        # Else any page open in the user's browser could call the API.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
        # Else the server writes into the installed package.
        "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
    }
    app = ["--factory", "prefect.server.api.server:create_app", "--log-level", "warning"]
    command = [sys.executable, "-P", "-m", "uvicorn", *app, "--host=127.0.0.1", f"--port={port}"]
    with ChildProcess("The Prefect server", command, scratch=home, env=settings) as server:
        with httpx.Client(trust_env=False) as client:
            server.wait_for(lambda: _answers(client, url))
        yield url


def _answers(client: httpx.Client, url: str) -> bool:
    try:
        return client.get(f"{url}/api/health").is_success
    except httpx.TransportError:
        return False


def _check(api: str) -> None:
    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    if error:
        raise UsageError(
            f"Cannot reach the Prefect API at {urls.display(api)}: {urls.describe(error)}. "
            "Start it, or unset PREFECT_API_URL."
        )
