"""From the leaves' scores to each pixel's at the working size, and how far to trust it."""

import numpy as np

from saliency_core.recipes.recipe import RefinementSettings
from saliency_core.regions.scaling import resize
from saliency_core.regions.tree import Tree


def pixel_logits(
    tree: Tree, leaf_logits: np.ndarray, score: np.ndarray | None, settings: RefinementSettings
) -> np.ndarray:
    logits = leaf_logits.take(tree.leaves)
    if score is None:
        return logits
    return logits + settings.detail * (resize(score.astype(np.float32), *logits.shape) - logits)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (np.tanh(logits / 2) + 1) / 2


def expected_iou(probability: np.ndarray) -> float:
    """The IoU that the map cut at one half would have, if its probabilities are right."""
    chosen = probability > 0.5
    overlap = probability[chosen].sum()
    union = chosen.sum() + probability.sum() - overlap
    slack = 0.005 * probability.size
    return float((overlap + slack) / (union + slack))
