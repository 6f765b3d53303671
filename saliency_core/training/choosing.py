"""Choosing among ways to adapt, by their IoUs on the same held-out photos."""

from collections.abc import Mapping, Sequence

import numpy as np

_LEAST_GAIN = 0.01
"""Giving up more of the starting model must gain this much IoU, since it costs on other photos."""
_FEWEST_TO_DECIDE = 4
_CLEAR = 2.5
"""In standard errors."""


def best(scores: Mapping[str, Sequence[float]]) -> str:
    """Return the option to take, of those listed from the most kept to the least."""
    chosen, *others = scores
    for other in others:
        gain, error = _gain(scores[other], scores[chosen])
        if gain > max(_LEAST_GAIN, error):
            chosen = other
    return chosen


def still_open(scores: Mapping[str, Sequence[float]]) -> list[str]:
    """Return the options that more held-out photos could yet make the best."""
    leader, order = best(scores), list(scores)

    def may_win(option: str) -> bool:
        gain, error = _gain(scores[option], scores[leader])
        needed = _LEAST_GAIN * np.sign(order.index(option) - order.index(leader))
        return len(scores[option]) < _FEWEST_TO_DECIDE or gain + _CLEAR * error >= needed

    return [option for option in order if may_win(option)]


def _gain(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """The mean of the paired differences, and its standard error."""
    gains = np.subtract(ours, theirs)
    return float(gains.mean()), float(gains.std() / np.sqrt(max(1, len(gains) - 1)))
