"""Scores that follow from counting grey levels: F, E, MAE and IoU.

A map has 256 levels, so one histogram inside the mask and one outside stand for all its pixels.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numba import njit

LEVELS = 256
BETA_SQUARED = 0.3


@dataclass(frozen=True)
class Stretch:
    """The linear scale that takes a map's darkest level to 0 and its brightest to 1."""

    low: int
    span: int

    @staticmethod
    def of(saliency: np.ndarray) -> "Stretch":
        return _stretch(int(saliency.min()), int(saliency.max()))

    @staticmethod
    def of_counts(histograms: np.ndarray) -> "Stretch":
        used = (histograms[0] | histograms[1]).nonzero()[0]
        return _stretch(int(used[0]), int(used[-1]))

    @cached_property
    def powers(self) -> np.ndarray:
        """Each level as a whole number from 0 to `span`, to the powers 0 to 2, for exact sums."""
        return np.clip(np.arange(LEVELS) - self.low, 0, self.span)[:, None] ** np.arange(3)

    @cached_property
    def values(self) -> np.ndarray:
        """Each level from 0 to 1, in the field's order of operations: curves truncate these."""
        low, high = self.low / 255, (self.low + self.span) / 255
        return np.clip((np.arange(LEVELS) / 255 - low) / (high - low), 0, 1)

    @cached_property
    def half(self) -> int:
        """The highest level that is not above one half."""
        return int(np.count_nonzero(self.values <= 0.5)) - 1


@lru_cache(256)
def _stretch(low: int, high: int) -> Stretch:
    return Stretch(low, high - low) if high > low else Stretch(0, 255)


def f_measure(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    top, bottom = (1 + BETA_SQUARED) * precision * recall, BETA_SQUARED * precision + recall
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)


def level_curves(histograms: np.ndarray) -> np.ndarray:
    """Precision, recall, F and E, shaped (4, 256), from the counts outside and inside the mask.

    Point t of a curve keeps the pixels whose stretched level is at least t.
    """
    return _curves(histograms, Stretch.of_counts(histograms).values)


def level_scores(
    saliency: np.ndarray, histograms: np.ndarray, stretch: Stretch
) -> dict[str, float]:
    """The single scores, from the (2, 256) counts of levels outside and inside the mask."""
    values, counts = stretch.values, histograms.sum(axis=0)
    size, inside = int(counts.sum()), int(histograms[1].sum())
    adaptive = values >= _adaptive_threshold(saliency, counts, values)
    false_alarms, hits = (histograms @ adaptive).tolist()
    _, _, f, e = _point(hits, false_alarms, inside, size)
    wrongly_kept, rightly_kept = histograms[:, stretch.half + 1 :].sum(axis=1).tolist()
    return {
        "adaptive_f": f,
        "adaptive_e": e,
        "mae": float((histograms[0] * values + histograms[1] * (1 - values)).sum() / size),
        "iou": rightly_kept / max(inside + wrongly_kept, 1),
    }


@njit(cache=True, nogil=True)
def _curves(histograms: np.ndarray, values: np.ndarray) -> np.ndarray:
    stretched = np.zeros((2, LEVELS), np.int64)
    size = inside = 0
    for level in range(LEVELS):
        size += histograms[0, level] + histograms[1, level]
        inside += histograms[1, level]
        for side in range(2):
            stretched[side, int(values[level] * 255)] += histograms[side, level]
    curves = np.empty((4, LEVELS))
    false_alarms = hits = 0
    for t in range(LEVELS - 1, -1, -1):
        false_alarms, hits = false_alarms + stretched[0, t], hits + stretched[1, t]
        for row, value in enumerate(_point(hits, false_alarms, inside, size)):
            curves[row, t] = value
    return curves


@njit(cache=True, nogil=True)
def _point(hits: int, false_alarms: int, inside: int, size: int) -> tuple[float, ...]:
    """Precision, recall, F, and enhanced alignment (Fan et al., IJCAI 2018) of a binary map."""
    chosen, misses = hits + false_alarms, inside - hits
    precision, recall = hits / max(chosen, 1), hits / max(inside, 1)
    f = (
        (1 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall)
        if hits
        else 0.0
    )
    aligned = float(chosen if inside else size - chosen)
    if 0 < inside < size:
        aligned = 0.0
        for part, count in enumerate((size - chosen - misses, misses, false_alarms, hits)):
            map_bias, mask_bias = part // 2 - chosen / size, part % 2 - inside / size
            alignment = 2 * map_bias * mask_bias / (map_bias**2 + mask_bias**2)
            aligned += count * (1 + alignment) ** 2 / 4
    # The authors' code divides by one pixel fewer, and every published figure carries that.
    return precision, recall, f, aligned / max(size - 1, 1)


def _adaptive_threshold(saliency: np.ndarray, counts: np.ndarray, values: np.ndarray) -> float:
    """Twice the stretched map's mean, and at most 1."""
    threshold = 2 * (counts * values).sum() / saliency.size
    if np.abs(values - threshold).min() < 1e-12:
        # On a level, rounding decides which side it falls: sum pixel by pixel, as others do.
        threshold = 2 * values[saliency].mean()
    return min(threshold, 1)
