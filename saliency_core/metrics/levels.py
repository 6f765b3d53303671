"""Scores that follow from counting grey levels: F, E, MAE and IoU.

A map has 256 levels, so one histogram inside the mask and one outside stand for all its pixels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

LEVELS = 256
BETA_SQUARED = 0.3


@dataclass(frozen=True)
class Stretch:
    """The linear scale that takes a map's darkest level to 0 and its brightest to 1."""

    low: int
    span: int

    @classmethod
    def of(cls, saliency: np.ndarray) -> "Stretch":
        low, high = int(saliency.min()), int(saliency.max())
        return cls(low, high - low) if high > low else cls(0, 255)

    @cached_property
    def steps(self) -> np.ndarray:
        """Each level as a whole number from 0 to `span`, for exact sums."""
        return np.clip(np.arange(LEVELS) - self.low, 0, self.span)

    @cached_property
    def values(self) -> np.ndarray:
        """Each level from 0 to 1, in the field's order of operations: curves truncate these."""
        low, high = self.low / 255, (self.low + self.span) / 255
        return np.clip((np.arange(LEVELS) / 255 - low) / (high - low), 0, 1)

    @cached_property
    def half(self) -> int:
        """The highest level that is not above one half."""
        return int(np.count_nonzero(self.values <= 0.5)) - 1


def ratio(top: np.ndarray, bottom: np.ndarray | int) -> np.ndarray:
    """Divide, with 0 where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=np.not_equal(bottom, 0))


def f_measure(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    return ratio((1 + BETA_SQUARED) * precision * recall, BETA_SQUARED * precision + recall)


def e_measure(hits: np.ndarray, false_alarms: np.ndarray, inside: int, size: int) -> np.ndarray:
    """Enhanced alignment (Fan et al., IJCAI 2018) of binary maps, given by their counts."""
    chosen = hits + false_alarms
    if inside == 0:
        total = size - chosen
    elif inside == size:
        total = chosen
    else:
        misses = inside - hits
        counts = np.stack([hits, false_alarms, misses, size - chosen - misses])
        map_bias = np.array([[1], [1], [0], [0]]) - chosen / size
        mask_bias = np.array([[1], [0], [1], [0]]) - inside / size
        alignment = 2 * map_bias * mask_bias / (map_bias**2 + mask_bias**2)
        total = (counts * (1 + alignment) ** 2 / 4).sum(axis=0)
    # The authors' code divides by one pixel fewer, and every published figure carries that.
    return total / max(size - 1, 1)


def level_scores(
    saliency: np.ndarray, histograms: np.ndarray, stretch: Stretch
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Curves and single scores from the (2, 256) counts of levels outside and inside the mask.

    Point t of a curve keeps the pixels whose stretched level is at least t.
    """
    size, inside = int(histograms.sum()), int(histograms[1].sum())
    values = stretch.values
    stretched = (values * 255).astype(np.uint8)
    adaptive = values >= _adaptive_threshold(saliency, histograms.sum(axis=0), values)
    false_alarms, hits = (
        np.append(np.bincount(stretched, row, LEVELS)[::-1].cumsum()[::-1], row[adaptive].sum())
        for row in histograms
    )
    precision, recall = ratio(hits, hits + false_alarms), ratio(hits, inside)
    f, e = f_measure(precision, recall), e_measure(hits, false_alarms, inside, size)
    wrongly_kept, rightly_kept = histograms[:, stretch.half + 1 :].sum(axis=1)
    curves = {"precision": precision[:-1], "recall": recall[:-1], "f": f[:-1], "e": e[:-1]}
    return curves, {
        "adaptive_f": float(f[-1]),
        "adaptive_e": float(e[-1]),
        "mae": float((histograms[0] * values + histograms[1] * (1 - values)).sum() / size),
        "iou": float(ratio(rightly_kept, inside + wrongly_kept)),
    }


def _adaptive_threshold(saliency: np.ndarray, counts: np.ndarray, values: np.ndarray) -> float:
    """Twice the stretched map's mean, and at most 1."""
    threshold = 2 * (counts * values).sum() / saliency.size
    if np.abs(values - threshold).min() < 1e-12:
        # On a level, rounding decides which side it falls: sum pixel by pixel, as others do.
        threshold = 2 * values[saliency].mean()
    return min(threshold, 1)
