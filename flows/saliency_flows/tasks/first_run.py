"""What the first run on a machine does once, before any worker would do it for itself."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from saliency_core.errors import PictureError
from saliency_core.features.appearance import kernels_are_compiled
from saliency_core.features.graphs import Order, missing, provide
from saliency_core.features.refiner_graph import refiner_order
from saliency_core.features.weights import locate_weights
from saliency_core.recipes.recipe import BackboneSettings
from saliency_flows.console import say


def require_network(backbone: BackboneSettings, orders: Sequence[Order]) -> None:
    """Raise UsageError if this machine has neither the graphs nor the weights."""
    if not orders or missing(orders):
        locate_weights(backbone)


def get_ready(
    backbone: BackboneSettings,
    orders: Sequence[Order],
    device: str,
    rehearse: Callable[[], object] = tuple,
) -> None:
    """Fetch the weights and export the graphs, while `rehearse` has the kernels compiled."""
    needs_weights = device != "cpu" or not orders
    orders = missing(orders) if device == "cpu" else []
    steps = ["converting the network for the CPU"] * bool(orders)
    steps += ["compiling the kernels"] * (is_new := not kernels_are_compiled())
    _announce(steps)
    if orders or needs_weights:
        locate_weights(backbone)
    with ThreadPoolExecutor(1) as pool:
        exporting = pool.submit(provide, orders)
        if is_new:
            with suppress(PictureError):
                rehearse()
        exporting.result()


def get_refiner_ready() -> None:
    """Export the edge refiner's graph, for a run that saves cut-outs."""
    if orders := missing([refiner_order()]):
        _announce(["converting the edge refiner for the CPU"])
        provide(orders)


def _announce(steps: Sequence[str]) -> None:
    if steps:
        say(f"Getting ready, which takes some seconds and happens once: {' and '.join(steps)}.")
