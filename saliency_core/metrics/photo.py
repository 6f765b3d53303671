"""Every score of one map against its mask."""

from dataclasses import dataclass

import numpy as np

from saliency_core.metrics.boundary import boundary_f
from saliency_core.metrics.levels import Stretch, level_scores
from saliency_core.metrics.structure import quadrant_histograms, s_measure
from saliency_core.metrics.weighted import weighted_f

CURVES = ("precision", "recall", "f", "e")
SCORES = ("adaptive_f", "weighted_f", "mae", "s_measure", "adaptive_e", "iou", "boundary_f")


@dataclass(frozen=True)
class PhotoScores:
    curves: dict[str, np.ndarray]
    """Each of CURVES at the thresholds 0 to 255."""
    scores: dict[str, float]
    """Each of SCORES."""
    object_share: float
    touches_border: bool
    map_mean: float
    """Of the map as saved, from 0 to 1: stretching would turn faint noise into an alarm."""


def score_photo(
    saliency: np.ndarray, mask: np.ndarray, ignored: np.ndarray | None = None
) -> PhotoScores:
    """Score a uint8 map against a bool mask, both shaped (height, width).

    What either says of the pixels that are `ignored` changes no score.
    """
    if saliency.dtype != np.uint8 or mask.dtype != bool:
        raise TypeError(
            f"Expected a uint8 map and a bool mask, not {saliency.dtype}, {mask.dtype}."
        )
    if saliency.shape != mask.shape or mask.ndim != 2 or not mask.size:
        raise ValueError(f"Expected one 2-D shape, not {saliency.shape} and {mask.shape}.")
    # OpenCV reads the mask's bytes, and in an array from a 1-bit picture true is 255.
    saliency, mask = np.ascontiguousarray(saliency), np.ascontiguousarray(mask).view(np.uint8) > 0
    counted = saliency if ignored is None else saliency[~ignored]
    stretch = Stretch.of(counted)
    if ignored is not None:
        # As black background, they weigh nothing in the scores that look at neighbours.
        saliency, mask = saliency * ~ignored, mask & ~ignored
    quadrants = quadrant_histograms(saliency, mask, ignored)
    histograms = quadrants.sum(axis=0)
    curves, scores = level_scores(counted, histograms, stretch)
    scores["s_measure"] = s_measure(quadrants, stretch)
    scores["weighted_f"] = weighted_f(saliency, mask, histograms, stretch.values)
    scores["boundary_f"] = boundary_f(saliency > stretch.half, mask, ignored)
    return PhotoScores(
        curves,
        scores,
        object_share=int(histograms[1].sum()) / counted.size,
        touches_border=bool(mask[[0, -1]].any() or mask[:, [0, -1]].any()),
        map_mean=int(histograms.sum(axis=0) @ np.arange(256)) / (255 * counted.size),
    )
