"""The models that come with the package, and what a model costs."""

from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    """Rough figures for one CPU core. They size shards and local clusters."""

    seconds: float
    """For a web-size photo."""
    megabytes: int
    """Of a worker, apart from its photo."""


class Shipped(NamedTuple):
    backbone: str | None
    size: int
    cost: Cost


_DINOV2_S = "vit_small_patch14_dinov2.lvd142m"
_DINOV2_B = "vit_base_patch14_dinov2.lvd142m"
SHIPPED = {
    "hs": Shipped(None, 0, Cost(0.03, 400)),
    "fast": Shipped(_DINOV2_S, 224, Cost(0.08, 550)),
    "default": Shipped(_DINOV2_S, 350, Cost(0.25, 600)),
    "large": Shipped(_DINOV2_B, 280, Cost(1.1, 900)),
}
"""The cheapest first."""
UNKNOWN_COST = Cost(0.3, 1030)


def folder_of(name: str) -> Path:
    return Path(__file__).parent / name


def cost_of(backbone: str | None, size: int = 0) -> Cost:
    """That of the cheapest shipped model that does as much."""
    alike = (x.cost for x in SHIPPED.values() if x.backbone == backbone and x.size >= size)
    return next(alike, UNKNOWN_COST)
