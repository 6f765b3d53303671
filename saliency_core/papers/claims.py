"""The HARF paper's claims, each as a difference between two rows, with its interval."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from saliency_core.papers.experiments import FIGURES, repeat_name, row_name
from saliency_core.reports.comparison import Difference
from saliency_core.reports.evaluation import Evaluation


def claimed(beta: int) -> list[tuple[str, str]]:
    """Pairs of rows. The paper says that the first of each is the better."""
    kinds = {"traditional": (1, 2), "lower": (2,), "deep": (2,), "both": (1, 2)}
    pairs = [
        (row_name(features, kind, beta), row_name(features))
        for features in kinds
        for kind in kinds[features]
    ]
    pairs += [
        (row_name("both"), row_name("traditional")),
        (row_name("both"), row_name("deep")),
        (row_name("deep"), row_name("lower")),
        (row_name("both", 2, max(beta, 1)), row_name("both", 2, 1)),
    ]
    return [(better, worse) for better, worse in pairs if better != worse]


def judged(results: Mapping[str, Evaluation], beta: int, repeats: int) -> Iterator[Difference]:
    """Each claim on one test set, from its evaluations by their rows' names."""
    for names in claimed(beta):
        method, baseline = (results[name] for name in names)
        again = [[results[repeat_name(name, n)] for name in names] for n in range(1, repeats + 1)]
        for key in FIGURES:
            value = method.figures[key] - baseline.figures[key]
            reach = margin(
                np.subtract(method.resampled[key], baseline.resampled[key]),
                [one.figures[key] - other.figures[key] for one, other in again],
            )
            named = method.dataset, method.method, baseline.method, key
            yield Difference(*named, value, value - reach, value + reach)


def margin(over_test_photos: np.ndarray, over_trainings: Sequence[float]) -> float:
    """Half of the 95% interval of a figure, from its resamples of both kinds.

    The two variances add. That of training rests on few repeats, so Welch and Satterthwaite's
    degrees of freedom widen the interval.
    """
    training = np.var(over_trainings, ddof=1)
    variance = np.var(over_test_photos) + training
    freedom = (len(over_trainings) - 1) * (variance / training) ** 2 if training else np.inf
    return float(stdtrit(freedom, 0.975) * np.sqrt(variance))
