"""Evaluations set out as methods by datasets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from saliency_core.errors import UsageError
from saliency_core.metrics.totals import FIGURES, LOWER_IS_BETTER, interval
from saliency_core.reports.evaluation import Evaluation

USUAL_FIGURES = ("max_f", "weighted_f", "mae", "s_measure", "max_e")
SECONDS = "seconds"
DECIMALS = 3
FLAG = "†"


class Cell(NamedTuple):
    value: float | None
    best: bool = False
    flagged: bool = False


class Difference(NamedTuple):
    """A method's figure less its baseline's, with the 95% interval."""

    dataset: str
    method: str
    baseline: str
    figure: str
    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if self.low <= 0 <= self.high:
            return "unclear"
        return "better" if (self.low > 0) != (self.figure in LOWER_IS_BETTER) else "worse"


def check_figures(figures: Sequence[str]) -> None:
    for figure in figures:
        if figure not in FIGURES:
            raise UsageError(f"There is no metric {figure!r}. Choose from {', '.join(FIGURES)}.")


class Comparison:
    def __init__(
        self,
        evaluations: Sequence[Evaluation],
        figures: Sequence[str] = USUAL_FIGURES,
        baseline: str | None = None,
    ) -> None:
        self.figures = list(dict.fromkeys(figures))
        self.methods = list(dict.fromkeys(each.method for each in evaluations))
        self.datasets = list(dict.fromkeys(each.dataset for each in evaluations))
        self.evaluations = {(each.method, each.dataset): each for each in evaluations}
        self.baseline = self.methods[0] if baseline is None else baseline
        if self.baseline not in self.methods:
            raise UsageError(f"The baseline {baseline} is none of {', '.join(self.methods)}.")
        check_figures(self.figures)
        is_timed = any(each.seconds is not None for each in evaluations)
        self.columns = self.figures + [SECONDS] * is_timed
        """Of the table, for each dataset."""
        self._references = {dataset: self._reference(dataset) for dataset in self.datasets}

    def on(self, dataset: str) -> list[Evaluation]:
        found = (self.evaluations.get((method, dataset)) for method in self.methods)
        return [each for each in found if each]

    def is_flagged(self, evaluation: Evaluation) -> bool:
        """Whether it was scored on other photos or masks than the rest of its dataset."""
        return evaluation.masks_digest != self._references[evaluation.dataset].masks_digest

    def row(self, method: str) -> list[Cell]:
        return [
            self._cell(method, dataset, figure)
            for dataset in self.datasets
            for figure in self.columns
        ]

    def differences(self) -> Iterator[Difference]:
        """Every figure of every two methods that were scored on the same photos and masks."""
        for dataset in self.datasets:
            ordered = sorted(self.on(dataset), key=lambda each: each.method != self.baseline)
            for base, other in combinations(ordered, 2):
                if base.masks_digest != other.masks_digest:
                    continue
                for key in filter(base.figures.__contains__, other.figures):
                    # Resample i drew the same photos for both, so a photo's difficulty cancels.
                    spread = interval(np.subtract(other.resampled[key], base.resampled[key]))
                    value = other.figures[key] - base.figures[key]
                    yield Difference(dataset, other.method, base.method, key, value, *spread)

    def against_baseline(self) -> dict[tuple[str, str], list[Difference | None]]:
        """The chosen figures' differences from the baseline, by dataset and method."""
        rows: dict[tuple[str, str], list[Difference | None]] = {}
        for each in self.differences():
            if each.baseline == self.baseline and each.figure in self.figures:
                row = rows.setdefault((each.dataset, each.method), [None] * len(self.figures))
                row[self.figures.index(each.figure)] = each
        return rows

    def notes(self, method: str | None = None) -> list[str]:
        """Why some rows, or one method's, cannot be taken at face value."""
        notes = []
        for each in self.evaluations.values():
            if method not in (None, each.method):
                continue
            who, reference = f"{each.method} on {each.dataset}", self._references[each.dataset]
            if each.names_digest != reference.names_digest:
                notes.append(
                    f"{FLAG} {who} was scored on a different set of photos ({each.images:,}) "
                    f"than {reference.method} ({reference.images:,}), so they do not compare."
                )
            elif self.is_flagged(each):
                notes.append(
                    f"{FLAG} {who} was scored against different masks than {reference.method}, "
                    "so they do not compare."
                )
            elif left_out := each.missing + each.failed:
                notes.append(f"{who} leaves out {left_out:,} of {each.images + left_out:,} masks.")
            if lacking := [key for key in self.figures if key not in each.figures]:
                notes.append(f"{who} has no {', '.join(lacking)}: evaluate it again to get that.")
        return notes

    def _reference(self, dataset: str) -> Evaluation:
        """The evaluation with the most photos and, among those, the most usual masks."""
        uses = Counter(each.masks_digest for each in self.on(dataset))
        return max(self.on(dataset), key=lambda each: (each.images, uses[each.masks_digest]))

    def _cell(self, method: str, dataset: str, figure: str) -> Cell:
        evaluation = self.evaluations.get((method, dataset))
        if evaluation and figure == SECONDS:
            return Cell(evaluation.seconds)
        if evaluation is None or figure not in evaluation.figures:
            return Cell(None)
        value = evaluation.figures[figure]
        if self.is_flagged(evaluation):
            return Cell(value, flagged=True)
        comparable = (each.figures for each in self.on(dataset) if not self.is_flagged(each))
        rivals = [figures[figure] for figures in comparable if figure in figures]
        best = min(rivals) if figure in LOWER_IS_BETTER else max(rivals)
        return Cell(value, len(rivals) > 1 and round(value, DECIMALS) == round(best, DECIMALS))
