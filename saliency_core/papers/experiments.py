"""The configurations that the two papers compare."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from saliency_core.models.hs import Choices, HierarchicalSaliency
from saliency_core.models.selection import first_names
from saliency_core.recipes.recipe import Recipe
from saliency_core.regions.scaling import resize

FIGURES = ("max_f", "mae")
BETAS = range(11)
HS_VARIANTS = {
    "hs-tree": "HS, tree inference",
    "hs-mean": "HS, mean of the layers",
    **{f"hs-layer{number}": f"HS, layer {number}" for number in (1, 2, 3)},
}

_TOP_LAYERS = 2
"""AlexNet's fully connected layers. A timm CNN's pooled features and logits stand in for them."""
_HALVINGS, _FEWEST_PHOTOS = 4, 2


class Configuration(NamedTuple):
    label: str
    recipe: Recipe
    most_photos: int | None = None
    is_repeat: bool = False

    @property
    def name(self) -> str:
        return self.recipe.name

    def photos(self, names: Sequence[str]) -> list[str]:
        """Those that it trains on. A repeat draws as many as there are, with replacement."""
        if self.is_repeat:
            random = np.random.default_rng(self.recipe.training.seed)
            return [names[i] for i in np.sort(random.integers(len(names), size=len(names)))]
        kept = first_names(names, self.most_photos)
        return [name for name in names if name in kept]


class Experiments(NamedTuple):
    table: list[Configuration]
    sweep: dict[int, Configuration]
    curves: dict[str, dict[int, Configuration]]
    repeats: list[Configuration]

    @classmethod
    def of(cls, recipe: Recipe, columns: Sequence[str], photos: int, repeats: int) -> "Experiments":
        table, sweep = table_1(recipe, columns), figure_6(recipe)
        curves = {row.label: learning_curve(row, photos) for row in table[-3:]}
        return cls(table, sweep, curves, repeated([sweep[1], *table], repeats))

    def by_name(self) -> dict[str, Configuration]:
        """A row that is in the table has its label from there."""
        points = [point for curve in self.curves.values() for point in curve.values()]
        return {x.name: x for x in (*self.sweep.values(), *self.table, *points, *self.repeats)}


def row_name(features: str, kind: int = 0, beta: int = 0) -> str:
    """A row is named by what it is, so that one in several tables is trained once."""
    return f"{features}-harf{kind}-beta{beta}" if kind and beta else f"{features}-flat"


def repeat_name(name: str, number: int) -> str:
    return f"{name}-repeat{number}"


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


def repeated(rows: Iterable[Configuration], repeats: int) -> list[Configuration]:
    """Each row again, with other seeds. Rows with one seed draw the same photos."""
    return [
        Configuration(
            f"{row.label}, repeat {number}",
            row.recipe.changed(
                name=repeat_name(row.name, number),
                training={"seed": (row.recipe.training.seed + number * 1_000_003) % 2**31},
            ),
            is_repeat=True,
        )
        for row in rows
        for number in range(1, repeats + 1)
    ]


def learning_curve(row: Configuration, photos: int) -> dict[int, Configuration]:
    """The row by its number of training photos. Each set is half of the next."""
    counts = [n for k in range(_HALVINGS, 0, -1) if (n := photos >> k) >= _FEWEST_PHOTOS]
    return {
        count: Configuration(
            f"{row.label}, {count:,} photos",
            row.recipe.changed(name=f"{row.name}-photos{count}"),
            most_photos=count,
        )
        for count in counts
    } | {photos: row}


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
    beta = beta if kind else 0
    hierarchy = {
        "kind": kind or 2,
        "beta": beta,
        "leave_out": [*recipe.hierarchy.leave_out, *leave_out],
    }
    return recipe.changed(name=row_name(features, kind, beta), hierarchy=hierarchy)
