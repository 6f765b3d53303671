"""From the leaves' scores to a map of the photo's size, and how far to trust it."""

import numpy as np

from saliency_core.models.recipe import RefinementSettings
from saliency_core.regions.scaling import guided_enlarge, resize
from saliency_core.regions.tree import Tree


def pixel_logits(
    tree: Tree, leaf_logits: np.ndarray, score: np.ndarray | None, settings: RefinementSettings
) -> np.ndarray:
    logits = leaf_logits.take(tree.leaves)
    if score is None:
        return logits
    return logits + settings.detail * (resize(score.astype(np.float32), *logits.shape) - logits)


def full_size_map(
    logits: np.ndarray, working_pixels: np.ndarray, pixels: np.ndarray, settings: RefinementSettings
) -> np.ndarray:
    probability = sigmoid(logits, settings.sharpness)
    if not settings.guided:
        return resize(probability, *pixels.shape[:2])
    return guided_enlarge(probability, working_pixels, pixels)


def sigmoid(logits: np.ndarray, gain: float = 1) -> np.ndarray:
    return (np.tanh(logits * (gain / 2)) + 1) / 2


def expected_iou(probability: np.ndarray) -> float:
    """The IoU that the map cut at one half would have, if its probabilities are right."""
    chosen = probability > 0.5
    overlap = probability[chosen].sum()
    union = chosen.sum() + probability.sum() - overlap
    slack = 0.005 * probability.size
    return float((overlap + slack) / (union + slack))
