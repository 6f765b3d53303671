"""The step that runs on the device: backbone, token head, closer looks, and feature distances."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar, cast

import numpy as np

from saliency_core.features.graphs import NO_GRAPH, backbone_orders, graph_of
from saliency_core.features.looks import look_inputs
from saliency_core.features.messages import (
    CropRequest,
    DeepDistances,
    DeepRequest,
    Look,
    TokenRequest,
)
from saliency_core.features.pooling import distances, node_means
from saliency_core.features.precision import precision_name
from saliency_core.features.runtime import Array, Head, OnnxRuntime, Runtime, in_batches
from saliency_core.recipes.recipe import BackboneSettings

T = TypeVar("T")
R = TypeVar("R")
_building = threading.Lock()


class Measured(NamedTuple):
    """The fields of `DeepDistances` for a whole batch. Only some photos keep their tokens."""

    to_neighbours: Array
    to_border: Array
    tokens: Array | None = None
    token_scales: Array | None = None
    score: Array | None = None


class DeepStep:
    """Threads may share one."""

    def __init__(self, settings: BackboneSettings, runtime: Runtime) -> None:
        self.runtime, self._size = runtime, settings.size
        # One photo's crops are a batch already.
        self.batch_size = runtime.batch_size if settings.pooling == "tokens" else 1
        self.backbone = runtime.backbone(settings)

    def __call__(
        self, requests: Sequence[DeepRequest], head: Head | None = None
    ) -> list[DeepDistances]:
        return self._in_batches(partial(self._first_look, head), requests)

    def look_again(self, wanted: Sequence[tuple[np.ndarray, Look]], head: Head) -> list[Look]:
        """Each look into its photo, with its score."""
        return self._in_batches(partial(self._closer_look, head), wanted)

    def tokens(self, squares: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each picture's tokens in int8 and their scales, as the store keeps them."""
        return self._in_batches(self._tokens, squares)

    def measure(self, batch: Sequence[DeepRequest], head: Head | None) -> Measured:
        """One batch's results, still on the device."""
        runtime, xp, graphs = self.runtime, self.runtime.xp, [request.graph for request in batch]
        if isinstance(request := batch[0], CropRequest):
            layers = [layer[None] for layer in self.backbone(request.pixels, request.boxes)]
            return Measured(*distances(layers, graphs, runtime))
        batch = cast("Sequence[TokenRequest]", batch)
        layers = self.backbone(self._sent([request.square for request in batch]))
        tokens = xp.concatenate(layers, axis=-1)
        means = node_means(tokens, batch, runtime)
        ends = pairwise(accumulate((layer.shape[-1] for layer in layers), initial=0))
        measured = Measured(*distances([means[..., a:b] for a, b in ends], graphs, runtime))
        if head:
            score = head(tokens, self._sent([request.guide for request in batch]))
            measured = measured._replace(score=xp.asarray(score, dtype=xp.float16))
        if len(keeping := np.flatnonzero([request.keep_tokens for request in batch])):
            whole, scales = self._as_bytes(tokens[runtime.send(keeping)])
            measured = measured._replace(tokens=whole, token_scales=scales)
        return measured

    def _first_look(self, head: Head | None, batch: Sequence[DeepRequest]) -> list[DeepDistances]:
        fetched = (x if x is None else self.runtime.fetch(x) for x in self.measure(batch, head))
        return list(_by_photo(batch, Measured._make(fetched)))

    def _closer_look(self, head: Head, batch: Sequence[tuple[np.ndarray, Look]]) -> list[Look]:
        xp = self.runtime.xp
        inputs = (look_inputs(source, look, self._size) for source, look in batch)
        squares, guides = map(self._sent, zip(*inputs, strict=True))
        scores = head(xp.concatenate(self.backbone(squares), axis=-1), guides)
        scores = self.runtime.fetch(xp.asarray(scores, dtype=xp.float16))
        return [
            replace(look, score=score[:, :: -1 if look.mirrored else 1].copy())
            for (_, look), score in zip(batch, scores, strict=True)
        ]

    def _tokens(self, squares: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        tokens = self.runtime.xp.concatenate(self.backbone(self._sent(squares)), axis=-1)
        whole, scales = map(self.runtime.fetch, self._as_bytes(tokens))
        return list(zip(whole, scales, strict=True))

    def _as_bytes(self, tokens: Array) -> tuple[Array, Array]:
        xp = self.runtime.xp
        scales = xp.amax(abs(tokens), axis=(1, 2)).clip(min=1e-6) / 127
        return xp.asarray((tokens / scales[:, None, None]).round(), dtype=xp.int8), scales

    def _in_batches(self, step: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
        return in_batches(self.runtime, self.batch_size, step, items)

    def _sent(self, pictures: Sequence[np.ndarray]) -> Array:
        return self.runtime.send(np.stack(pictures))


@cache
def _built(settings: BackboneSettings, device: str, _precision: str) -> DeepStep:
    orders = backbone_orders(settings) if device == "cpu" else []
    if orders and graph_of(orders[0]) != NO_GRAPH:
        return DeepStep(settings, OnnxRuntime())
    from saliency_core.features.torch_runtime import TorchRuntime

    return DeepStep(settings, TorchRuntime(device))


def deep_step(settings: BackboneSettings, device: str) -> DeepStep:
    """One backbone a process, however many models and threads use it. `device` is PyTorch's."""
    with _building:
        return _built(settings, device, precision_name(device))


def _by_photo(batch: Sequence[DeepRequest], measured: Measured) -> Iterator[DeepDistances]:
    """Copies, so that one photo does not hold a whole batch's memory."""
    start, kept = 0, 0
    for photo, request in enumerate(batch):
        end = start + len(request.graph.neighbours)
        keeps = isinstance(request, TokenRequest) and request.keep_tokens
        yield DeepDistances(
            to_neighbours=measured.to_neighbours[:, start:end].copy(),
            to_border=measured.to_border[photo, :, : request.graph.node_count].copy(),
            tokens=_row(measured.tokens, kept) if keeps else None,
            token_scales=_row(measured.token_scales, kept) if keeps else None,
            score=_row(measured.score, photo),
        )
        start, kept = end, kept + keeps


def _row(array: np.ndarray | None, index: int) -> np.ndarray | None:
    return None if array is None else array[index].copy()
