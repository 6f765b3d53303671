"""The regressor's input: which basic features it sees, stacked up the tree."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
from scipy.special import logit

from saliency_core.errors import UsageError
from saliency_core.features.basic import Columns
from saliency_core.features.stacking import harf_nodes
from saliency_core.recipes.recipe import HierarchySettings


def chosen_columns(names: Sequence[str], leave_out: Sequence[str]) -> list[str]:
    for pattern in leave_out:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"hierarchy.leave_out: {pattern} matches no feature.")
    chosen = [name for name in names if not any(fnmatchcase(name, p) for p in leave_out)]
    if not chosen:
        raise UsageError("hierarchy.leave_out leaves no feature.")
    return chosen


def harf_rows(
    columns: Columns,
    names: Sequence[str],
    parent: np.ndarray,
    hierarchy: HierarchySettings,
    leaves: np.ndarray | slice = slice(None),
) -> np.ndarray:
    nodes = harf_nodes(parent, hierarchy.kind, hierarchy.beta)[leaves]
    basic = np.column_stack([columns[name] for name in names])
    return basic.take(nodes, axis=0).reshape(len(nodes), -1)


def starting_logits(columns: Columns, parent: np.ndarray) -> np.ndarray:
    """Boosting starts from each leaf's token score where there is one, and else from one half."""
    leaf_count = (len(parent) + 1) // 2
    if "score/mean" not in columns:
        return np.zeros(leaf_count)
    return logit(columns["score/mean"][:leaf_count].astype(np.float64).clip(1e-3, 1 - 1e-3))
