"""HARF: a leaf's basic row, followed by those of its ancestors and their siblings."""

import numpy as np


def harf_nodes(parent: np.ndarray, kind: int, beta: int) -> np.ndarray:
    """For each leaf, the nodes whose rows make its HARF: 1 + β of them, or 1 + 2β for HARF₂.

    The order is the leaf, its β ancestors, then the siblings of the leaf and of the first β - 1
    ancestors. The root is left out, so a leaf with fewer ancestors repeats its highest.
    """
    root = len(parent) - 1
    nodes = np.arange(len(parent))
    above = np.where(parent == root, nodes, parent)
    levels = [nodes[: root // 2 + 1]]
    for _ in range(beta):
        levels.append(above[levels[-1]])
    if kind == 2:
        children = np.argsort(parent[:root], kind="stable").reshape(-1, 2)
        sibling = nodes.copy()
        sibling[children] = children[:, ::-1]
        levels += [sibling[level] for level in levels[:beta]]
    return np.column_stack(levels)
