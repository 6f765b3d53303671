"""The process that holds a scheduler of our own, and the nannies of local workers."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from distributed import Nanny, Scheduler, Security

GPU = "GPU"
"""The Dask resource that marks a worker as one for the backbone."""

_LOOPBACK = "127.0.0.1"
SCHEDULER_OPTIONS: dict[str, Any] = {
    # Another worker would only die of the same photo, so the scheduler reports the first death.
    "allowed_failures": 0,
    "dashboard": True,
    "dashboard_address": f"{_LOOPBACK}:0",
}


def dashboard_of(scheduler: Scheduler) -> str:
    return f"http://{_LOOPBACK}:{scheduler.http_server.port}/status"


def write_credentials(folder: Path) -> None:
    """Make a certificate for one cluster. Whoever can talk to Dask can run code through it."""
    fresh = Security.temporary()
    (folder / "cert.pem").write_text(fresh.tls_ca_file)
    (folder / "key.pem").write_text(fresh.tls_client_key)


def credentials(folder: Path) -> Security:
    cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=cert,
        **{f"tls_{role}_cert": cert for role in roles},
        **{f"tls_{role}_key": key for role in roles},
    )


async def serve(folder: str, cpus: int, gpus: list[str]) -> None:
    scratch = Path(folder)
    common: dict[str, Any] = {
        "protocol": "tls",
        "security": credentials(scratch),
        "host": _LOOPBACK,
    }
    scheduler = await Scheduler(port=0, **SCHEDULER_OPTIONS, **common)
    (scratch / "address.partial").write_text(f"{scheduler.address} {dashboard_of(scheduler)}")
    os.replace(scratch / "address.partial", scratch / "address")  # noqa: PTH105

    def nanny(name: str, visible: str, resources: dict[str, int]) -> Nanny:
        return Nanny(
            scheduler.address,
            name=name,
            dashboard=False,
            dashboard_address=f"{_LOOPBACK}:0",
            nthreads=1,
            # Dask's limit is for results that it could spill, and a shard leaves none.
            memory_limit=0,
            resources=resources,
            env={"CUDA_VISIBLE_DEVICES": visible},
            **common,
        )

    await asyncio.gather(
        *(nanny(f"cpu-{index}", "", {}) for index in range(cpus)),
        *(nanny(f"gpu-{index}", gpu, {GPU: 1}) for index, gpu in enumerate(gpus)),
    )
    await scheduler.finished()


if __name__ == "__main__":
    asyncio.run(serve(**json.loads(sys.argv[1])))
