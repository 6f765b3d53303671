"""From the leaves' scores to a map of the photo's size, and how far to trust it."""

import numpy as np
from numba import njit
from scipy.special import logit

from saliency_core.inputs.strips import LazyRows, Rows
from saliency_core.recipes.recipe import RefinementSettings
from saliency_core.regions.scaling import guided_rows, resize
from saliency_core.regions.tree import Tree


def pixel_logits(
    tree: Tree, leaf_logits: np.ndarray, score: np.ndarray | None, settings: RefinementSettings
) -> np.ndarray:
    logits = leaf_logits.take(tree.leaves)
    if score is None:
        return logits
    return logits + settings.detail * (resize(score.astype(np.float32), *logits.shape) - logits)


def full_size_rows(
    logits: np.ndarray, working_pixels: np.ndarray, pixels: np.ndarray, settings: RefinementSettings
) -> Rows:
    """The map, computed as it is read: whole, it would take more memory than the photo."""
    probability: Rows
    if settings.guided:
        probability = guided_rows(sigmoid(logits), working_pixels, pixels)
    else:
        probability = resize(sigmoid(logits), *pixels.shape[:2])
    if settings.sharpness == 1:
        return probability
    # Last, so that edges are steep at the photo's size and the filter's faint halo goes.
    curve = _curve(settings.sharpness)
    return LazyRows(probability.shape, lambda rows: _apply(curve, probability[rows].copy()))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (np.tanh(logits / 2) + 1) / 2


def expected_iou(probability: np.ndarray) -> float:
    """The IoU that the map cut at one half would have, if its probabilities are right."""
    chosen = probability > 0.5
    overlap = probability[chosen].sum()
    union = chosen.sum() + probability.sum() - overlap
    slack = 0.005 * probability.size
    return float((overlap + slack) / (union + slack))


def _curve(sharpness: float) -> np.ndarray:
    """A table of the curve that multiplies a probability's logit by `sharpness`."""
    return sigmoid(sharpness * logit(np.linspace(0, 1, 4097, dtype=np.float32)))


@njit(cache=True, nogil=True)
def _apply(curve: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """In place."""
    for y in range(probability.shape[0]):
        for x in range(probability.shape[1]):
            probability[y, x] = curve[int(probability[y, x] * (len(curve) - 1) + 0.5)]
    return probability
