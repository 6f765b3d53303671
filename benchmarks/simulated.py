"""A real Dask scheduler, and many workers in one process whose tasks only sleep."""

import asyncio
import logging
import multiprocessing
import os
from contextlib import contextmanager

import psutil

from saliency_flows.cluster.backends import WORKER_ENVIRONMENT

LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


def serve_scheduler(addresses):
    from distributed import Scheduler

    async def serve():
        scheduler = await Scheduler(port=0, **LOOPBACK)
        addresses.put(scheduler.address)
        await scheduler.finished()

    logging.disable(logging.WARNING)
    asyncio.run(serve())


def serve_workers(address, cpus, gpus, pretend, ready):
    from distributed import Worker

    async def serve():
        kinds = [(f"cpu-{n}", {}) for n in range(cpus)] + [
            (f"gpu-{n}", {"GPU": 1}) for n in range(gpus)
        ]
        workers = [
            await Worker(
                address, name=name, nthreads=1, resources=resources, memory_limit=0, **LOOPBACK
            )
            for name, resources in kinds
        ]
        ready.put(True)
        await workers[0].finished()

    logging.disable(logging.WARNING)
    pretend()
    asyncio.run(serve())


@contextmanager
def simulated_cluster(cpus, gpus, pretend):
    """Yields the address and the scheduler's process. `pretend` runs where the workers do."""
    os.environ.update(WORKER_ENVIRONMENT)
    context = multiprocessing.get_context("spawn")
    answers = context.Queue()
    processes = [context.Process(target=serve_scheduler, args=(answers,))]
    try:
        processes[0].start()
        address = answers.get(timeout=300)
        processes.append(
            context.Process(target=serve_workers, args=(address, cpus, gpus, pretend, answers))
        )
        processes[1].start()
        answers.get(timeout=300)
        yield address, psutil.Process(processes[0].pid)
    finally:
        for process in processes:
            process.kill()
