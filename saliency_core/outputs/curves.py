"""Precision-recall and F curves as SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from saliency_core.outputs.evaluation import Evaluation
from saliency_core.outputs.pages import data_uri, render_page

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2430")
DASHES = ("none", "7 3", "2 3", "9 3 2 3")
WIDTH, HEIGHT = 400, 270
LONGEST_LABEL = 48


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float]

    def place(self, values: np.ndarray | float, length: int) -> np.ndarray:
        share = np.subtract(values, self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return np.round(share * length, 1)


def pr_curves(evaluations: Sequence[Evaluation]) -> str:
    lines = {
        label: (each.curves["recall"], each.curves["precision"])
        for label, each in _labelled(evaluations).items()
    }
    return _chart(lines, Axis("Recall", np.linspace(0, 1, 6).tolist()), "Precision")


def f_curves(evaluations: Sequence[Evaluation]) -> str:
    lines = {
        label: (range(256), each.curves["pooled_f"])
        for label, each in _labelled(evaluations).items()
    }
    return _chart(lines, Axis("Threshold", range(0, 256, 51)), "F-measure")


def svg_uri(svg: str) -> str:
    return data_uri(svg.encode(), "image/svg+xml")


def pr_curve_uri(evaluations: Sequence[Evaluation]) -> str:
    return svg_uri(pr_curves(evaluations))


def _labelled(evaluations: Sequence[Evaluation]) -> dict[str, Evaluation]:
    return {f"{each.method} on {each.dataset}": each for each in evaluations}


def _chart(
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]], across: Axis, title: str
) -> str:
    lowest = min(min(heights) for _, heights in lines.values())
    up = Axis(title, [tenth / 10 for tenth in range(min(math.floor(lowest * 10), 8), 11)])
    drawn = [
        {
            "label": _shortened(label),
            "colour": COLOURS[index % len(COLOURS)],
            "dash": DASHES[index // len(COLOURS) % len(DASHES)],
            "points": zip(
                across.place(np.array(x), WIDTH), up.place(np.array(y), HEIGHT), strict=True
            ),
        }
        for index, (label, (x, y)) in enumerate(lines.items())
    ]
    return render_page("curves.svg", lines=drawn, across=across, up=up, width=WIDTH, height=HEIGHT)


def _shortened(label: str) -> str:
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"
