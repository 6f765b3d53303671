"""A photo's tokens: several layers of one pass of a backbone, on one grid."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from saliency_core.errors import UsageError
from saliency_core.features import dinov2
from saliency_core.features.networks import IMAGENET, build_stages, normalise, read_weights
from saliency_core.features.precision import fast_dtype, uses_int8
from saliency_core.features.requests import CELL
from saliency_core.recipes.recipe import BackboneSettings


class TokenBackbone:
    def __init__(self, settings: BackboneSettings, device: str) -> None:
        int8 = uses_int8(settings, device)
        self.dtype = torch.float32 if int8 else fast_dtype(device)
        self.grid = settings.size // CELL
        self.statistics = IMAGENET
        self.forward: Callable[[Tensor], list[Tensor]]
        self.is_normalised = bool(dinov2.NAMES.fullmatch(settings.name))
        if self.is_normalised:
            dino = dinov2.DinoV2(read_weights(settings), settings.size, device, self.dtype)
            blocks = _chosen_layers(settings, dino.depth)
            self.forward = partial(dino, blocks=blocks)
            if int8:
                from saliency_core.features.dinov2_int8 import DinoV2Int8

                self.forward = DinoV2Int8(dino, blocks)
            return
        stages = build_stages(settings).to(device, self.dtype)
        chosen = _chosen_layers(settings, len(stages.feature_info.info))
        self.statistics = stages.pretrained_cfg
        one_thread = threading.Lock()

        def forward(photos: Tensor) -> list[Tensor]:
            # For some networks timm gathers the stages by hooks, in one place for all threads.
            with one_thread:
                return [layer for index, layer in enumerate(stages(photos)) if index in chosen]

        self.forward = forward

    def __call__(self, photos: Tensor) -> list[Tensor]:
        """From (N, size, size, 3) bytes to an (N, grid, grid, C) tensor for each layer."""
        layers = []
        for layer in self.forward(normalise(photos, self.statistics, self.dtype)):
            if layer.shape[2:] != (self.grid, self.grid):
                layer = F.interpolate(
                    layer.float(), (self.grid, self.grid), mode="bilinear", antialias=True
                )
            layer = layer.permute(0, 2, 3, 1)
            if not self.is_normalised:
                layer = F.layer_norm(layer, layer.shape[-1:])
            layers.append(layer.to(self.dtype))
        return layers


def _chosen_layers(settings: BackboneSettings, depth: int) -> Sequence[int]:
    """By default the last four stages of a CNN, or the end of each quarter of a transformer."""
    spacing = max(1, depth // 4)
    layers = settings.layers or range(depth, 0, -spacing)[:4]
    if not all(1 <= layer <= depth for layer in layers):
        raise UsageError(f"backbone.layers must lie between 1 and {depth} for {settings.name}.")
    return sorted({layer - 1 for layer in layers})
