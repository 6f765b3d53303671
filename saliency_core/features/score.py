"""The token head's score, as regional properties."""

import numpy as np
from scipy.special import expit

from saliency_core.features.basic import Columns
from saliency_core.regions.graph import region_sums
from saliency_core.regions.scaling import resize
from saliency_core.regions.tree import Tree

SCORE_COLUMNS = ("score/mean", "score/variance", "score/neighbours", "score/alike")
_COLOUR_REACH = 0.04
_SPATIAL_REACH = 0.15


def score_features(tree: Tree, basic: Columns, logits: np.ndarray) -> Columns:
    score = resize(expit(logits.astype(np.float32)), *tree.leaves.shape)
    sums = region_sums(tree.leaves, tree.leaf_count, np.dstack([score, score * score]))
    mean, mean_square = (tree.accumulate(sums) / tree.areas[:, None]).T
    leaf_scores = mean[: tree.leaf_count]

    nodes, leaves = tree.neighbours
    lengths = tree.contact[nodes, leaves]
    around = np.bincount(nodes, lengths * mean[leaves], len(mean))
    around = around / np.bincount(nodes, lengths, len(mean)).clip(1)

    place = np.column_stack(
        [basic[f"extra/lab_{name}"] / _COLOUR_REACH for name in "lab"]
        + [basic[f"property/{name}"] / _SPATIAL_REACH for name in "xy"]
    )[: tree.leaf_count]
    gaps = sum((axis[:, None] - axis) ** 2 for axis in place.T)
    likeness = np.exp(np.maximum(gaps / -2, -30)) * tree.areas[: tree.leaf_count].astype(np.float32)
    alike = (likeness * leaf_scores).sum(axis=1) / likeness.sum(axis=1)

    alike = tree.accumulate(alike * tree.areas[: tree.leaf_count]) / tree.areas
    columns = np.array([mean, mean_square - mean**2, around, alike], np.float32)
    return dict(zip(SCORE_COLUMNS, columns, strict=True))
