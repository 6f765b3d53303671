"""How much room features and a checkpoint take, known before any are extracted."""

import re

from saliency_core.features.requests import SCORES_PER_CELL
from saliency_core.features.score import SCORE_COLUMNS
from saliency_core.features.views import VIEWS_A_PHOTO
from saliency_core.recipes.recipe import CELL, BackboneSettings, Recipe

_COLUMNS, _FILTER_COLUMNS = 47, 15
_LEAF_BYTES_A_PIXEL = 0.15
_DINOV2_WIDTHS = {"small": 384, "base": 768, "large": 1024}


def store_bytes(recipe: Recipe, with_tokens: int, without: int) -> int:
    """For so many photos. Only the maps of leaves compress well, so the rest counts in full."""
    regions, grid = recipe.regions, recipe.backbone.size // CELL
    rows = (2 * regions.leaves - 1) * 4 * (_columns(recipe) + 1)
    plain = rows + _LEAF_BYTES_A_PIXEL * regions.pixels
    tokens = 0
    if with_tokens and recipe.backbone.pooling == "tokens":
        tokens = (grid**2 + 4) * _channels(recipe.backbone) + 3 * (grid * SCORES_PER_CELL) ** 2
    views = VIEWS_A_PHOTO if recipe.training.extra_views else 1
    return round(with_tokens * views * (plain + tokens) + without * plain)


def checkpoint_bytes(recipe: Recipe, photos: int) -> int:
    """At most. Nearly all of it is the regressor's rows, with a quarter more to validate on."""
    hierarchy = recipe.hierarchy
    rows = min(1.25 * recipe.training.max_rows, photos * VIEWS_A_PHOTO * recipe.regions.leaves)
    columns = _columns(recipe) + len(SCORE_COLUMNS)
    return round(rows * 4 * columns * (1 + hierarchy.kind * hierarchy.beta))


def _columns(recipe: Recipe) -> int:
    return _COLUMNS + _FILTER_COLUMNS * recipe.appearance.filter_bank


def _channels(backbone: BackboneSettings) -> int:
    named = re.fullmatch(r"vit_(small|base|large)_patch14_dinov2\..*", backbone.name)
    if named:  # which spares the driver PyTorch and the weights
        return _DINOV2_WIDTHS[named[1]] * len(set(backbone.layers or range(4)))
    import torch

    from saliency_core.features.backbone import TokenBackbone

    with torch.inference_mode():
        photo = torch.zeros((1, backbone.size, backbone.size, 3), dtype=torch.uint8)
        return sum(layer.shape[-1] for layer in TokenBackbone(backbone)(photo))
