"""Whether one model is better than another, judged on the same photos."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from saliency_core.metrics.totals import Totals, interval

FEWEST_PHOTOS = 10
"""A bootstrap of fewer gives an interval that is far too narrow."""


def interval_of(totals: Totals, figure: str) -> tuple[float, float]:
    """Return the 95% interval of a figure that lies in 0-1.

    It is Student's, from the bootstrap's spread, so it stays wide enough for a few photos.
    """
    if (photos := totals.count()) < 2:
        return 0, 1
    error = totals.resampled()[figure].std() * np.sqrt(photos / (photos - 1))
    middle, reach = totals.figures()[figure], stdtrit(photos - 1, 0.975) * error
    return max(0, float(middle - reach)), min(1, float(middle + reach))


class Evidence(NamedTuple):
    """The `max_f` of a model and of its rival, and the 95% interval of their difference."""

    photos: int
    max_f: float
    rival_max_f: float
    low: float
    high: float

    @classmethod
    def of(cls, model: Totals, rival: Totals) -> Self:
        """Each resample draws the same photos for both, so a photo's difficulty cancels."""
        figures = model.figures()["max_f"], rival.figures()["max_f"]
        ours, theirs = model.resampled()["max_f"], rival.resampled()["max_f"]
        return cls(model.count(), *figures, *interval(ours - theirs))

    @property
    def is_enough(self) -> bool:
        return self.photos >= FEWEST_PHOTOS

    @property
    def is_better(self) -> bool:
        return self.is_enough and self.low > 0

    @property
    def is_worse(self) -> bool:
        return self.is_enough and self.high < 0

    def describe(self, rival: str) -> str:
        if not self.is_enough:
            finding = f"That is too few photos to tell: it takes {FEWEST_PHOTOS} or more"
        elif self.is_better or self.is_worse:
            finding = f"It is {'better' if self.is_better else 'worse'}"
        else:
            finding = "The interval holds zero, so neither is shown to be better"
        return (
            f"On {self.photos:,} validation {'photo' if self.photos == 1 else 'photos'} its max_f "
            f"is {self.max_f:.3f}, against {self.rival_max_f:.3f} for {rival}: "
            f"{self.max_f - self.rival_max_f:+.3f}, with a paired 95% interval of "
            f"{self.low:+.3f} to {self.high:+.3f}. {finding}."
        )
