"""A photo's tokens: several layers of one pass of a backbone, on one grid."""

import re
import threading
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from saliency_core.errors import UsageError
from saliency_core.features.networks import build_classifier, build_stages, normalise
from saliency_core.recipes.recipe import CELL, BackboneSettings

_DINOV2 = re.compile(r"vit_(small|base|large)_patch14_dinov2\.lvd142m")


class TokenBackbone(nn.Module):
    def __init__(self, settings: BackboneSettings) -> None:
        super().__init__()
        self.grid = settings.size // CELL
        self.is_dinov2 = bool(_DINOV2.fullmatch(settings.name))
        self.network = build_classifier(settings) if self.is_dinov2 else build_stages(settings)
        stages = self.network.blocks if self.is_dinov2 else self.network.feature_info.info
        self.chosen = _chosen_layers(settings, len(stages))
        self._one_thread = threading.Lock()
        self.eval()

    def forward(self, photos: Tensor) -> list[Tensor]:
        """From (N, size, size, 3) bytes to an (N, grid, grid, C) tensor for each layer."""
        photos = normalise(photos, self.network.pretrained_cfg, next(self.parameters()).dtype)
        if self.is_dinov2:  # Its layers are on the grid already, and take its own final norm.
            options = {"norm": True, "stop_early": True, "intermediates_only": True}
            layers = self.network.forward_intermediates(photos, self.chosen, **options)
            return [layer.permute(0, 2, 3, 1).float() for layer in layers]
        # For some networks timm gathers the stages by hooks, in one place for all threads.
        with self._one_thread:
            stages = self.network(photos)
        layers = (_on_grid(stages[index], self.grid).permute(0, 2, 3, 1) for index in self.chosen)
        return [F.layer_norm(layer, [int(layer.shape[-1])]).float() for layer in layers]


def _on_grid(layer: Tensor, grid: int) -> Tensor:
    """Bilinear with antialiasing, as two products: ONNX's exporter has no such operation."""
    sides = [int(side) for side in layer.shape[2:]]
    if sides == [grid, grid]:
        return layer
    down, across = (_resampling(side, grid).to(layer.device) for side in sides)
    return down @ layer.float() @ across.T


def _resampling(side: int, grid: int) -> Tensor:
    centres = (torch.arange(grid) + 0.5) * side / grid
    gaps = (centres[:, None] - (torch.arange(side) + 0.5)).abs()
    weights = (1 - gaps / max(1, side / grid)).clamp_min(0)
    return weights / weights.sum(dim=1, keepdim=True)


def _chosen_layers(settings: BackboneSettings, depth: int) -> Sequence[int]:
    """By default the last four stages of a CNN, or the end of each quarter of a transformer."""
    spacing = max(1, depth // 4)
    layers = settings.layers or range(depth, 0, -spacing)[:4]
    if not all(1 <= layer <= depth for layer in layers):
        raise UsageError(f"backbone.layers must lie between 1 and {depth} for {settings.name}.")
    return sorted({layer - 1 for layer in layers})
