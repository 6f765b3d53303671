"""The configurations that the two papers compare."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saliency_core.models.hs import Choices, HierarchicalSaliency
from saliency_core.recipes.recipe import Recipe
from saliency_core.regions.scaling import resize

BETAS = range(11)
HS_VARIANTS = {
    "hs-tree": "HS, tree inference",
    "hs-mean": "HS, mean of the layers",
    **{f"hs-layer{number}": f"HS, layer {number}" for number in (1, 2, 3)},
}

_TOP_LAYERS = 2
"""AlexNet's fully connected layers. A timm CNN's pooled features and logits stand in for them."""


class Configuration(NamedTuple):
    label: str
    recipe: Recipe


def table_1(recipe: Recipe, columns: Sequence[str]) -> list[Configuration]:
    """The ten rows of the HARF paper's Table 1, in its order."""
    deep = [name for name in columns if "/deep_" in name]
    traditional = [name for name in columns if name not in deep]
    network = recipe.backbone.name.partition(".")[0]
    # Each layer has two columns, its local and its border contrast.
    left_out = {
        "traditional": deep,
        "lower": traditional + deep[2 * max(1, len(deep) // 2 - _TOP_LAYERS) :],
        "deep": traditional,
        "both": [],
    }
    described = {
        "traditional": "traditional features",
        "lower": f"lower {network} layers",
        "deep": f"all {network} layers",
        "both": f"{network} and traditional",
    }
    rows = [("traditional", kind) for kind in (0, 1, 2)]
    rows += [(features, kind) for kind in (0, 2) for features in ("lower", "deep")]
    rows += [("both", kind) for kind in (0, 1, 2)]
    return [
        Configuration(
            f"{f'HARF{kind}' if kind else 'No HARF'}, {described[features]}",
            _variant(recipe, features, kind, recipe.hierarchy.beta, left_out[features]),
        )
        for features, kind in rows
    ]


def figure_6(recipe: Recipe) -> dict[int, Configuration]:
    """HARF₂ over all features, for each β."""
    return {
        beta: Configuration(f"HARF2, β = {beta}", _variant(recipe, "both", 2, beta, []))
        for beta in BETAS
    }


def hs_variants(pixels: np.ndarray) -> dict[str, np.ndarray]:
    """The maps of the HS paper's Figure 11. None has our black level, so that they compare."""
    trace = HierarchicalSaliency(Choices(black_level=0)).trace(pixels)
    cues = [layer.cue_map for layer in trace.layers]
    maps = [trace.map, np.mean(cues, axis=0), *cues]
    return {
        name: resize(each / max(each.max(), 1e-6), *pixels.shape[:2])
        for name, each in zip(HS_VARIANTS, maps, strict=True)
    }


def _variant(recipe: Recipe, features: str, kind: int, beta: int, leave_out: list[str]) -> Recipe:
    """Named by what it is, so that a variant in both the table and the figure is trained once."""
    beta = beta if kind else 0
    hierarchy = {
        "kind": kind or 2,
        "beta": beta,
        "leave_out": [*recipe.hierarchy.leave_out, *leave_out],
    }
    name = f"{features}-harf{kind}-beta{beta}" if beta else f"{features}-flat"
    return recipe.changed(name=name, hierarchy=hierarchy)
