"""Means over regions, and distances between them, for a whole batch at once on the device.

Photos have trees of different sizes. Each is padded to the largest, on the host, so the number of
kernels does not depend on the number of photos. The arithmetic reads the same in NumPy and PyTorch.
"""

from collections.abc import Sequence

import numpy as np

from saliency_core.features.messages import RegionGraph, TokenRequest, WeightedSums
from saliency_core.features.runtime import Array, Runtime


def node_means(tokens: Array, batch: Sequence[TokenRequest], runtime: Runtime) -> Array:
    """From (N, grid, grid, C) tokens to each node's mean, as (N, the most nodes, C)."""
    cells = tokens.shape[1] * tokens.shape[2]
    leaves = max(request.graph.leaf_count for request in batch)
    nodes = max(request.graph.node_count for request in batch)
    rows = tokens.reshape(len(batch) * cells, -1)
    for sums in (
        WeightedSums.stacked([request.cells_to_leaves for request in batch], cells, leaves),
        WeightedSums.stacked([request.leaves_to_nodes for request in batch], leaves, nodes),
    ):
        rows = runtime.weighted_sums(sums, rows)
    return rows.reshape(len(batch), nodes, -1)


def distances(
    layers: Sequence[Array], graphs: Sequence[RegionGraph], runtime: Runtime
) -> tuple[Array, Array]:
    """Euclidean distances to adjacent leaves, and to the border leaves' mean (Eq. 6).

    Each layer is (N, nodes, C). The first result is layers × all photos' `neighbours`, end to end.
    The second is N × layers × nodes.
    """
    xp, nodes = runtime.xp, layers[0].shape[1]
    leaves = max(graph.leaf_count for graph in graphs)
    pairs, border = map(runtime.send, _positions(graphs, nodes, leaves))
    in_table, node, leaf = pairs[0], pairs[1], pairs[2]
    to_neighbours, to_border = [], []
    for layer in layers:
        # Centring on the border also keeps the differences of squares below accurate.
        centred = layer - runtime.product(border, layer[:, :leaves])
        squares = xp.einsum("ijk,ijk->ij", centred, centred)
        products = runtime.product(centred, centred[:, :leaves].swapaxes(1, 2))
        flat = squares.reshape(-1)
        between = xp.take(flat, node) + xp.take(flat, leaf) - 2 * xp.take(products, in_table)
        to_neighbours.append(xp.sqrt(between.clip(min=0)))
        to_border.append(xp.sqrt(squares))
    return xp.stack(to_neighbours), xp.stack(to_border, axis=1)


def _positions(
    graphs: Sequence[RegionGraph], nodes: int, leaves: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where neighbours lie in the padded tables, and each leaf's weight in the border's mean."""
    pairs, border = [], np.zeros((len(graphs), 1, leaves), np.float32)
    for photo, graph in enumerate(graphs):
        node, leaf = np.divmod(graph.neighbours.astype(np.int64), graph.leaf_count)
        first = photo * nodes
        pairs.append([(first + node) * leaves + leaf, first + node, first + leaf])
        border[photo, 0, graph.border] = 1 / len(graph.border)
    return np.concatenate(pairs, axis=1), border
