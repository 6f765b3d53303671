"""The step that runs on the device: backbone, pooling over regions, and feature distances."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from saliency_core.errors import DeviceLost
from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.crops import CropBackbone
from saliency_core.features.device import GPU_BATCH, gpu_failures
from saliency_core.features.messages import CropRequest, DeepDistances, DeepRequest, TokenRequest
from saliency_core.features.pooling import distances, node_means, send
from saliency_core.recipes.recipe import BackboneSettings

Head = Callable[[Tensor, Tensor], Tensor]
_building = threading.Lock()


class Measured(NamedTuple):
    """The fields of `DeepDistances` for a whole batch. Only some photos keep their tokens."""

    to_neighbours: Tensor
    to_border: Tensor
    tokens: Tensor | None = None
    token_scales: Tensor | None = None
    score: Tensor | None = None


class DeepStep:
    """Threads may share one. `device` is as PyTorch names it."""

    def __init__(self, settings: BackboneSettings, device: str) -> None:
        self.device = device
        by_tokens = settings.pooling == "tokens"
        # On the CPU a batch is no faster, and alone a photo cannot be affected by its batch.
        # One photo's crops are a batch already.
        self.batch_size = GPU_BATCH if by_tokens and device != "cpu" else 1
        kind = TokenBackbone if by_tokens else CropBackbone
        with gpu_failures():
            self.backbone: Callable[..., list[Tensor]] = kind(settings, device)

    @torch.inference_mode()
    @gpu_failures()
    def __call__(
        self, requests: Sequence[DeepRequest], head: Head | None = None
    ) -> list[DeepDistances]:
        batches = []
        # Memory that another program took may be free again by the next call.
        start, size = 0, self.batch_size
        while batch := requests[start : start + size]:
            try:
                batches.append((batch, self.measure(batch, head)))
                start += len(batch)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise DeviceLost("The GPU has too little free memory for one photo.") from error
                size = len(batch) // 2
        # Nothing above waits for the GPU, so one batch is copied while another is computed.
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)
        return [photo for batch, measured in batches for photo in _by_photo(batch, measured)]

    def measure(self, batch: Sequence[DeepRequest], head: Head | None) -> Measured:
        """Queue one batch's kernels, and the copies of their results to the host."""
        if isinstance(request := batch[0], CropRequest):
            layers = [layer[None] for layer in self.backbone(request.pixels, request.boxes)]
            measured = Measured(*distances(layers, [request.graph]))
        else:
            measured = self._from_tokens(cast("Sequence[TokenRequest]", batch), head)
        return Measured._make(x if x is None else x.to("cpu", non_blocking=True) for x in measured)

    def _from_tokens(self, batch: Sequence[TokenRequest], head: Head | None) -> Measured:
        layers = self.backbone(send(np.stack([request.square for request in batch]), self.device))
        tokens = torch.cat(layers, dim=-1).float()
        means = node_means(tokens, batch).split([layer.shape[-1] for layer in layers], dim=2)
        measured = Measured(*distances(means, [request.graph for request in batch]))
        if head:
            guides = send(np.stack([request.guide for request in batch]), self.device)
            measured = measured._replace(score=head(tokens, guides).half())
        if len(keeping := np.flatnonzero([request.keep_tokens for request in batch])):
            kept = tokens.index_select(0, send(keeping, self.device))
            scales = kept.abs().amax(dim=(1, 2)).clamp_min(1e-6) / 127
            whole = (kept / scales[:, None, None]).round().to(torch.int8)
            measured = measured._replace(tokens=whole, token_scales=scales)
        return measured


_built = cache(DeepStep)


def deep_step(settings: BackboneSettings, device: str) -> DeepStep:
    """One backbone a process, however many models and threads use it."""
    with _building:
        return _built(settings, device)


def _by_photo(batch: Sequence[DeepRequest], measured: Measured) -> Iterator[DeepDistances]:
    """Copies, so that one photo does not hold a whole batch's pinned memory."""
    start, kept = 0, 0
    for photo, request in enumerate(batch):
        end = start + len(request.graph.neighbours)
        keeps = isinstance(request, TokenRequest) and request.keep_tokens
        yield DeepDistances(
            to_neighbours=measured.to_neighbours.numpy()[:, start:end].copy(),
            to_border=measured.to_border.numpy()[photo, :, : request.graph.node_count].copy(),
            tokens=_row(measured.tokens, kept) if keeps else None,
            token_scales=_row(measured.token_scales, kept) if keeps else None,
            score=_row(measured.score, photo),
        )
        start, kept = end, kept + keeps


def _row(tensor: Tensor | None, index: int) -> np.ndarray | None:
    return None if tensor is None else tensor.numpy()[index].copy()
