"""The step that runs on the device: backbone, pooling over regions, and feature distances."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from saliency_core.errors import SaliencyError
from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.crops import CropBackbone
from saliency_core.features.messages import (
    CropRequest,
    DeepDistances,
    RegionGraph,
    TokenRequest,
    WeightedSums,
)
from saliency_core.recipes.recipe import BackboneSettings

Head = Callable[[Tensor, Tensor], Tensor]
# On the CPU a batch is no faster, and alone a photo cannot be affected by its batch.
_BATCH = {"cpu": 1, "cuda": 32}


@cache
def deep_step(settings: BackboneSettings, device: str) -> "DeepStep":
    """One backbone a process, however many models use it."""
    return DeepStep(settings, device)


class DeepStep:
    def __init__(self, settings: BackboneSettings, device: str) -> None:
        self.device = device
        self.batch_size = _BATCH[device]
        kind = TokenBackbone if settings.pooling == "tokens" else CropBackbone
        self.backbone: Callable[..., list[Tensor]] = kind(settings, device)

    @torch.inference_mode()
    def __call__(self, requests: Sequence[Any], head: Head | None = None) -> list[DeepDistances]:
        results: list[dict[str, Tensor]] = []
        while len(results) < len(requests):
            batch = requests[len(results) : len(results) + self.batch_size]
            try:
                if isinstance(batch[0], CropRequest):
                    results += [self._from_crops(request) for request in batch]
                else:
                    results += self._from_tokens(batch, head)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise SaliencyError(
                        "The GPU has too little free memory for one photo."
                    ) from error
                self.batch_size = len(batch) // 2
        # Nothing above waits for the GPU, so one batch is copied while another is computed.
        if self.device == "cuda":
            torch.cuda.synchronize()
        return [
            DeepDistances(**{name: tensor.numpy() for name, tensor in result.items()})
            for result in results
        ]

    def _from_tokens(
        self, batch: Sequence[TokenRequest], head: Head | None
    ) -> list[dict[str, Tensor]]:
        layers = self.backbone(self._send(np.stack([request.square for request in batch])))
        tokens = torch.cat(layers, dim=-1).float()
        if head:
            scores = head(tokens, self._send(np.stack([request.guide for request in batch])))
        results = []
        for index, request in enumerate(batch):
            cells = tokens[index]
            leaves = self._average(cells.flatten(0, 1), request.cells_to_leaves)
            nodes = self._average(leaves, request.leaves_to_nodes)
            result = self._distances(nodes.split([x.shape[-1] for x in layers], 1), request.graph)
            if head:
                result["score"] = scores[index].half()
            if request.keep_tokens:
                scales = cells.abs().amax(dim=(0, 1)).clamp_min(1e-6) / 127
                result |= {
                    "tokens": (cells / scales).round().to(torch.int8),
                    "token_scales": scales,
                }
            results.append(_fetch(result))
        return results

    def _from_crops(self, request: CropRequest) -> dict[str, Tensor]:
        return _fetch(self._distances(self.backbone(request.pixels, request.boxes), request.graph))

    def _distances(self, layers: Sequence[Tensor], graph: RegionGraph) -> dict[str, Tensor]:
        """Euclidean distances to adjacent leaves, and to the border leaves' mean (Eq. 6)."""
        neighbours, border = self._send(graph.neighbours), self._send(graph.border)
        to_neighbours, to_border = [], []
        for layer in layers:
            # Centring on the border also keeps the differences of squares below accurate.
            centred = layer - layer.index_select(0, border).float().mean(dim=0)
            norms = torch.linalg.vector_norm(centred, dim=1)
            products = centred @ centred[: graph.leaf_count].T
            squares = norms[:, None] ** 2 + norms[: graph.leaf_count] ** 2 - 2 * products
            to_neighbours.append(squares.flatten().index_select(0, neighbours).clamp_min(0).sqrt())
            to_border.append(norms)
        return {"to_neighbours": torch.stack(to_neighbours), "to_border": torch.stack(to_border)}

    def _average(self, rows: Tensor, sums: WeightedSums) -> Tensor:
        indices, starts, weights = map(self._send, (sums.indices, sums.starts, sums.weights))
        return F.embedding_bag(indices, rows, starts, mode="sum", per_sample_weights=weights)

    def _send(self, array: np.ndarray) -> Tensor:
        tensor = torch.tensor(array)
        return tensor if self.device == "cpu" else tensor.pin_memory().cuda(non_blocking=True)


def _fetch(result: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", non_blocking=True) for name, tensor in result.items()}
