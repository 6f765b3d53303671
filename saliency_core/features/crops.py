"""The HARF paper's deep features: each region's box, warped and passed through a CNN."""

import threading
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from saliency_core.features.networks import IMAGENET, build_classifier, normalise
from saliency_core.features.precision import fast_dtype
from saliency_core.recipes.recipe import BackboneSettings
from saliency_core.regions.scaling import resize

_ALEXNET_LAYERS = (*(f"features.{n}" for n in (2, 5, 7, 9, 12)), "classifier.2", "classifier.5")
_LARGEST_SIDE = 28
"""Larger maps are max-pooled to this, as AlexNet's first layer is to 27."""
_CPU_BATCH_PIXELS = 4 * 224**2
"""More would not stay in the CPU's cache."""


class CropBackbone:
    """AlexNet's seven hidden layers, or a timm CNN's stages, its pooled features and its logits."""

    def __init__(self, settings: BackboneSettings, device: str) -> None:
        self.size, self.device, self.dtype = settings.size, device, fast_dtype(device)
        self.batch_size = max(1, _CPU_BATCH_PIXELS // self.size**2) if device == "cpu" else 64
        self.is_alexnet = settings.name == "alexnet"
        network = build_classifier(settings)
        self.network = network.to(device, self.dtype, memory_format=torch.channels_last)
        self.statistics = IMAGENET if self.is_alexnet else network.pretrained_cfg
        names = _ALEXNET_LAYERS if self.is_alexnet else [s["module"] for s in network.feature_info]
        self._thread = threading.local()  # The hooks are shared, and what they keep must not be.
        for name in names:
            network.get_submodule(name).register_forward_hook(partial(self._keep, name))

    def __call__(self, pixels: np.ndarray, boxes: np.ndarray) -> list[Tensor]:
        """A (boxes, features) tensor for each layer."""
        # A merge often leaves a region's box as it was.
        boxes, copies = np.unique(boxes, axis=0, return_inverse=True)
        batches = []
        for start in range(0, len(boxes), self.batch_size):
            crops = [
                resize(pixels[top:bottom, left:right], self.size, self.size)
                for top, bottom, left, right in boxes[start : start + self.batch_size]
            ]
            photos = torch.from_numpy(np.stack(crops)).to(self.device)
            batches.append(self._layers(normalise(photos, self.statistics, self.dtype)))
        # One copy, since the layers of all boxes take hundreds of megabytes.
        places = [divmod(box, self.batch_size) for box in copies.ravel().tolist()]
        return [
            torch.stack([layer[batch][row] for batch, row in places]).float()
            for layer in zip(*batches, strict=True)
        ]

    def _layers(self, photos: Tensor) -> list[Tensor]:
        hidden: dict[str, Tensor] = {}
        self._thread.hidden = hidden
        if self.is_alexnet:
            self.network(photos)
            return list(hidden.values())
        last = self.network.forward_features(photos)
        pooled = self.network.forward_head(last, pre_logits=True)
        return [*hidden.values(), pooled, self.network.forward_head(last)]

    def _keep(self, name: str, module: nn.Module, inputs: tuple, output: Tensor) -> None:
        if output.ndim == 4:
            if output.shape[2] > _LARGEST_SIDE:
                output = F.adaptive_max_pool2d(output, _LARGEST_SIDE)
            output = output.permute(0, 2, 3, 1)
        self._thread.hidden[name] = output.flatten(1).clone()
