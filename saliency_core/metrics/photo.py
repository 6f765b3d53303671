"""Every score of one map against its mask."""

from dataclasses import dataclass

import numpy as np

from saliency_core.inputs.tones import border
from saliency_core.metrics.boundary import boundary_f, boundary_iou, nearest_known
from saliency_core.metrics.levels import LEVELS, Stretch, level_curves, level_scores
from saliency_core.metrics.matting import matting_errors
from saliency_core.metrics.structure import quadrant_histograms, s_measure
from saliency_core.metrics.weighted import weighted_f

CURVES = ("precision", "recall", "f", "e")
SCORES = (
    *("adaptive_f", "weighted_f", "mae", "s_measure", "adaptive_e", "iou", "boundary_f"),
    *("boundary_iou", "sad", "mse", "gradient_error"),
)


@dataclass(frozen=True)
class PhotoScores:
    histograms: np.ndarray
    """How many pixels outside and inside the mask have each level, shaped (2, 256)."""
    scores: dict[str, float]
    """Each of SCORES."""
    object_share: float
    touches_border: bool
    map_mean: float
    """Of the map as saved, from 0 to 1: stretching would turn faint noise into an alarm."""

    @property
    def curves(self) -> dict[str, np.ndarray]:
        """Each of CURVES at the thresholds 0 to 255."""
        return dict(zip(CURVES, level_curves(self.histograms), strict=True))


def score_photo(
    saliency: np.ndarray,
    mask: np.ndarray,
    ignored: np.ndarray | None = None,
    matte: np.ndarray | None = None,
) -> PhotoScores:
    """Score a uint8 map against a bool mask, both shaped (height, width).

    What either says of the pixels that are `ignored` changes no score. `matte` is the true
    uint8 opacity, if that is known better than from the mask.
    """
    if saliency.dtype != np.uint8 or mask.dtype != bool:
        raise TypeError(
            f"Expected a uint8 map and a bool mask, not {saliency.dtype}, {mask.dtype}."
        )
    if saliency.shape != mask.shape or mask.ndim != 2 or not mask.size:
        raise ValueError(f"Expected one 2-D shape, not {saliency.shape} and {mask.shape}.")
    # Kernels read the mask's bytes, and in an array from a 1-bit picture true is 255.
    mask = np.ascontiguousarray(mask).view(np.uint8) > 0
    matte = mask.view(np.uint8) * np.uint8(255) if matte is None else matte
    # Always writable, or each kernel would be compiled twice.
    saliency, matte = (np.require(each, requirements=["C", "W"]) for each in (saliency, matte))
    counted, nearest, filled = saliency, None, (saliency, mask, matte)
    if ignored is not None:
        counted, nearest = saliency[~ignored], nearest_known(ignored)
        filled = saliency.take(nearest), mask.take(nearest), matte.take(nearest)
        # As black background, they weigh nothing in weighted F.
        saliency, mask = saliency * ~ignored, mask & ~ignored
    quadrants = quadrant_histograms(saliency, mask, ignored)
    histograms = quadrants.sum(axis=0)
    stretch = Stretch.of_counts(histograms)
    scores = level_scores(counted, histograms, stretch)
    scores["s_measure"] = s_measure(quadrants, stretch)
    scores["weighted_f"] = weighted_f(saliency, mask, histograms, stretch.values)
    chosen = filled[0] > stretch.half
    scores["boundary_f"] = boundary_f(chosen, filled[1], nearest)
    scores["boundary_iou"] = boundary_iou(chosen, filled[1], ignored)
    return PhotoScores(
        histograms,
        scores | matting_errors(filled[0], filled[2], ignored),
        object_share=int(histograms[1].sum()) / counted.size,
        touches_border=bool(border(mask).any()),
        map_mean=int((histograms @ np.arange(LEVELS)).sum()) / (255 * counted.size),
    )
