"""From the leaves' scores to each pixel's at the working size, and how far to trust it."""

import cv2
import numpy as np

from saliency_core.recipes.recipe import RefinementSettings
from saliency_core.regions.scaling import resize
from saliency_core.regions.tree import Tree

_LEAF_BLUR = 2
_AGREEMENT_POWER = 0.15


def pixel_logits(
    tree: Tree, leaf_logits: np.ndarray, score: np.ndarray | None, settings: RefinementSettings
) -> np.ndarray:
    logits = leaf_logits.take(tree.leaves)
    if score is None:
        return logits
    return logits + settings.detail * (score - logits)


def blurred(logits: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return resize(cv2.GaussianBlur(logits, (0, 0), _LEAF_BLUR), shape[0], shape[1])


def confidence(logits: np.ndarray, agreement: float, settings: RefinementSettings) -> float:
    """`agreement` is the IoU of the first look with the second."""
    return expected_iou(sigmoid(logits)) ** settings.caution * agreement**_AGREEMENT_POWER


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (np.tanh(logits / 2) + 1) / 2


def expected_iou(probability: np.ndarray) -> float:
    """The IoU that the map cut at one half would have, if its probabilities are right.

    That of an empty map is 0: a picture of nothing scores as one whose subject was missed.
    """
    chosen = probability > 0.5
    overlap = probability[chosen].sum()
    union = chosen.sum() + probability.sum() - overlap
    return float(overlap / max(union, 1))
