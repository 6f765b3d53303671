"""Sums over photos that merge exactly, and the figures that follow from them.

Scores are summed as fixed-point integers, so any order and any split give the same bits.
Each row of the sums is the dataset under other weights: as it is, one group, or one resample.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from saliency_core.io.batches import batched
from saliency_core.metrics.levels import LEVELS, f_measure, level_curves
from saliency_core.metrics.photo import CURVES, SCORES, PhotoScores, score_photo

FIGURES = {
    "max_f": "max F",
    "max_mean_f": "max mean F",
    "mean_f": "mean F",
    "adaptive_f": "adaptive F",
    "weighted_f": "weighted F",
    "mae": "MAE",
    "s_measure": "S-measure",
    "max_e": "max E",
    "mean_e": "mean E",
    "adaptive_e": "adaptive E",
    "iou": "IoU",
    "boundary_f": "boundary F",
    "boundary_iou": "Boundary IoU",
    "sad": "SAD",
    "mse": "MSE",
    "gradient_error": "gradient error",
}
ADDED_FIGURES = ("boundary_iou", "sad", "mse", "gradient_error")
"""Those that the evaluations of release 0.1 lack."""
LOWER_IS_BETTER = {"mae", "sad", "mse", "gradient_error"}
SIZE_GROUPS = {"empty": 0, "tiny": 0.05, "small": 0.15, "medium": 0.3, "large": 1}
"""The largest share of the picture that the object covers in each group."""
GROUPS = (*SIZE_GROUPS, "touching", "clear")
RESAMPLES = 1000

UNIT = 2**32
SUM_UNIT = 2**20
"""For the scores that are sums over pixels, and so may be in the thousands."""
# A batch's weighted sums stay far below 2**53, so the float64 product below is exact.
BATCH = 512
COLUMNS = len(CURVES) * LEVELS + len(SCORES) + 2
MAP_MEAN, COUNT = -2, -1
FIRST_RESAMPLE = 1 + len(GROUPS)
UNITS = np.array(
    [UNIT] * len(CURVES) * LEVELS
    + [SUM_UNIT if key in ("sad", "gradient_error") else UNIT for key in SCORES]
    + [UNIT] * 2,
    float,
)


@dataclass(frozen=True, eq=False)
class Totals:
    sums: np.ndarray

    @classmethod
    def of(cls, photos: Iterable[tuple[str, PhotoScores]], resamples: int = RESAMPLES) -> "Totals":
        """Sum named photos. A name fixes its weights, which pairs resamples across methods."""
        sums = np.zeros((FIRST_RESAMPLE + resamples, COLUMNS), np.int64)
        random = np.random.RandomState(0)
        for batch in batched(photos, BATCH):
            weights = np.zeros((len(batch), len(sums)))
            for row, (name, photo) in zip(weights, batch, strict=True):
                row[_groups(photo)] = 1
                row[FIRST_RESAMPLE:] = bootstrap_weights(name, resamples, random)
            sums += (weights.T @ np.array([_row(photo) for _, photo in batch])).astype(np.int64)
        return cls(sums)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums)

    def count(self, group: str | None = None) -> int:
        return int(self._sums_of(group)[COUNT] // UNIT)

    def figures(self, group: str | None = None) -> dict[str, float]:
        """Each of FIGURES, for all photos or for one of GROUPS."""
        return {key: float(value) for key, value in _figures(self._sums_of(group)).items()}

    def curves(self) -> dict[str, np.ndarray]:
        """The mean curves, and `pooled_f`: the F of the mean precision and the mean recall."""
        return _curves(self.sums[0] / self.sums[0, COUNT])

    def resampled(self) -> dict[str, np.ndarray]:
        """Each figure in every bootstrap resample that drew at least one photo."""
        resamples = self.sums[FIRST_RESAMPLE:]
        return _figures(resamples[resamples[:, COUNT] > 0])

    def false_alarm(self) -> float | None:
        """The mean of the unstretched maps of the photos whose masks are empty, if any."""
        sums = self._sums_of("empty")
        return float(sums[MAP_MEAN] / sums[COUNT]) if sums[COUNT] else None

    def _sums_of(self, group: str | None) -> np.ndarray:
        return self.sums[0 if group is None else 1 + GROUPS.index(group)]


def score_pairs(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
    """A dataset's figures from its (uint8 map, bool mask) pairs, taken one at a time."""
    return Totals.of((("", score_photo(*pair)) for pair in pairs), resamples=0).figures()


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """The central 95% of a figure's resamples."""
    low, high = np.percentile(resampled, [2.5, 97.5])
    return float(low), float(high)


def bootstrap_weights(name: str, resamples: int, random: np.random.RandomState) -> np.ndarray:
    """How often each resample draws this photo. Seeding `random` is cheaper than making it."""
    # Unlike Generator, RandomState gives the same stream in every NumPy release.
    random.seed(np.frombuffer(hashlib.blake2b(name.encode(), digest_size=16).digest(), "<u4"))
    return random.poisson(1, resamples)


def _groups(photo: PhotoScores) -> list[int]:
    """The rows of the sums that a photo counts in once."""
    groups = [next(key for key, most in SIZE_GROUPS.items() if photo.object_share <= most)]
    if photo.object_share:
        groups.append("touching" if photo.touches_border else "clear")
    return [0, *(1 + GROUPS.index(group) for group in groups)]


def _row(photo: PhotoScores) -> np.ndarray:
    single = [*(photo.scores[key] for key in SCORES), photo.map_mean, 1]
    return np.rint(np.concatenate([level_curves(photo.histograms).ravel(), single]) * UNITS)


def _curves(means: np.ndarray) -> dict[str, np.ndarray]:
    curves = {key: means[..., i * LEVELS : (i + 1) * LEVELS] for i, key in enumerate(CURVES)}
    return curves | {"pooled_f": f_measure(curves["precision"], curves["recall"])}


def _figures(sums: np.ndarray) -> dict[str, np.ndarray]:
    if not sums[..., COUNT].all():
        raise ValueError("There are no photos to take a mean of.")
    means = sums * (UNIT / UNITS) / sums[..., COUNT:]
    curves = _curves(means)
    figures = {key: means[..., len(CURVES) * LEVELS + i] for i, key in enumerate(SCORES)} | {
        "max_f": curves["pooled_f"].max(axis=-1),
        "max_mean_f": curves["f"].max(axis=-1),
        "mean_f": curves["f"].mean(axis=-1),
        "max_e": curves["e"].max(axis=-1),
        "mean_e": curves["e"].mean(axis=-1),
    }
    return {key: figures[key] for key in FIGURES}
