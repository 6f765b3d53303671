"""The networks under PyTorch: on a GPU, and on the CPU for those that have no graph."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.crops import CropBackbone
from saliency_core.features.device import GPU_BATCH, gpu_failures
from saliency_core.features.head import restore_head
from saliency_core.features.messages import WeightedSums
from saliency_core.features.precision import fast_dtype
from saliency_core.features.runtime import Backbone, Head, OutOfMemory, Runtime
from saliency_core.recipes.recipe import BackboneSettings


class TorchRuntime(Runtime):
    xp = torch

    def __init__(self, device: str) -> None:
        self.device, self.batch_size = device, 1 if device == "cpu" else GPU_BATCH

    @gpu_failures()
    def backbone(self, settings: BackboneSettings) -> Backbone:
        if settings.pooling == "crops":
            return CropBackbone(settings, self.device)
        return TokenBackbone(settings).to(self.device, fast_dtype(self.device))

    @gpu_failures()
    def head(self, arrays: Mapping[str, np.ndarray], grid: int) -> Head:
        return restore_head(arrays, self.device)

    def weighted_sums(self, sums: WeightedSums, rows: Tensor) -> Tensor:
        indices, starts, weights = map(self.send, (sums.indices, sums.starts, sums.weights))
        return F.embedding_bag(indices, rows, starts, mode="sum", per_sample_weights=weights)

    def send(self, array: np.ndarray) -> Tensor:
        """Copy to the device without waiting for it."""
        tensor = torch.tensor(array)
        if self.device == "cpu":
            return tensor
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def fetch(self, array: Tensor) -> np.ndarray:
        return array.cpu().numpy()

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.inference_mode(), gpu_failures():
            try:
                yield
            except torch.OutOfMemoryError as error:
                raise OutOfMemory from error
