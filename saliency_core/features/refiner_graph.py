"""The edge refiner as the CPU runs it, without PyTorch."""

from functools import cache
from pathlib import Path

from saliency_core.features.graphs import Order, Session, graph_of
from saliency_core.io.digests import digest_of

WEIGHTS = Path(__file__).with_name("refiner.safetensors")
STRIDE = 16
"""The sides of a tile are multiples of this."""


@cache
def refiner_order() -> Order:
    return {"refiner": digest_of(WEIGHTS.read_bytes())}


@cache
def refiner_session() -> Session:
    # Its convolutions round differently with each number of threads.
    return Session(graph_of(refiner_order()), threads=1)
