"""Means over regions, and distances between them, for a whole batch at once on the device.

Photos have trees of different sizes. Each is padded to the largest, on the host, so the number of
kernels does not depend on the number of photos.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from saliency_core.features.messages import RegionGraph, TokenRequest, WeightedSums


def send(array: np.ndarray, device: str | torch.device) -> Tensor:
    """Copy to the device without waiting for it."""
    tensor = torch.tensor(array)
    return tensor if str(device) == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def node_means(tokens: Tensor, batch: Sequence[TokenRequest]) -> Tensor:
    """From (N, grid, grid, C) tokens to each node's mean, as (N, the most nodes, C)."""
    cells = tokens.shape[1] * tokens.shape[2]
    leaves = max(request.graph.leaf_count for request in batch)
    nodes = max(request.graph.node_count for request in batch)
    rows = tokens.flatten(0, 2)
    for sums in (
        WeightedSums.stacked([request.cells_to_leaves for request in batch], cells, leaves),
        WeightedSums.stacked([request.leaves_to_nodes for request in batch], leaves, nodes),
    ):
        indices, starts, weights = (
            send(array, tokens.device) for array in (sums.indices, sums.starts, sums.weights)
        )
        rows = F.embedding_bag(indices, rows, starts, mode="sum", per_sample_weights=weights)
    return rows.unflatten(0, (len(batch), nodes))


def distances(layers: Sequence[Tensor], graphs: Sequence[RegionGraph]) -> tuple[Tensor, Tensor]:
    """Euclidean distances to adjacent leaves, and to the border leaves' mean (Eq. 6).

    Each layer is (N, nodes, C). The first result is layers × all photos' `neighbours`, end to end.
    The second is N × layers × nodes.
    """
    photos, nodes = layers[0].shape[:2]
    leaves = max(graph.leaf_count for graph in graphs)
    neighbours, border, is_border = (
        send(array, layers[0].device) for array in _positions(graphs, nodes, leaves)
    )
    border_count = is_border.sum(dim=1, keepdim=True)
    to_neighbours, to_border = [], []
    for layer in layers:
        on_border = layer.flatten(0, 1).index_select(0, border).unflatten(0, (photos, -1))
        # Centring on the border also keeps the differences of squares below accurate.
        centred = layer - (on_border * is_border).sum(dim=1, keepdim=True) / border_count
        norms = torch.linalg.vector_norm(centred, dim=2)
        products = centred @ centred[:, :leaves].transpose(1, 2)
        squares = norms[:, :, None] ** 2 + norms[:, None, :leaves] ** 2 - 2 * products
        to_neighbours.append(squares.flatten().index_select(0, neighbours).clamp_min(0).sqrt())
        to_border.append(norms)
    return torch.stack(to_neighbours), torch.stack(to_border, dim=1)


def _positions(
    graphs: Sequence[RegionGraph], nodes: int, leaves: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where neighbours and border leaves lie in the padded tables, and 0 for what only pads."""
    neighbours = []
    border = np.zeros((len(graphs), max(len(graph.border) for graph in graphs)), np.int64)
    is_border = np.zeros((*border.shape, 1), np.float32)
    for photo, graph in enumerate(graphs):
        node, leaf = np.divmod(graph.neighbours.astype(np.int64), graph.leaf_count)
        neighbours.append((photo * nodes + node) * leaves + leaf)
        # Padding points into the same photo, so that another photo's NaN cannot reach it.
        border[photo] = photo * nodes + np.resize(graph.border, border.shape[1])
        is_border[photo, : len(graph.border)] = 1
    return np.concatenate(neighbours), border.ravel(), is_border
