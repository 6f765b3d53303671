"""Curves as SVG."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.pages import data_uri, render_page

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2430")
DASHES = ("none", "7 3", "2 3", "9 3 2 3")
WIDTH, HEIGHT = 400, 270
LONGEST_LABEL = 48
_MOST_STEPS = 10

Line = tuple[Sequence[float], Sequence[float]]


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float]
    logarithmic: bool = False

    def place(self, values: Sequence[float] | float, length: int) -> np.ndarray:
        scale = np.log if self.logarithmic else np.array
        first, last = scale(self.ticks[0]), scale(self.ticks[-1])
        return np.round((scale(values) - first) / (last - first) * length, 1)


def pr_curves(evaluations: Sequence[Evaluation], methods: Sequence[str] = ()) -> str:
    """With `methods`, a method's place among them gives its colour, the same in every chart."""
    lines = [(each.curves["recall"], each.curves["precision"]) for each in evaluations]
    recall = Axis("Recall", np.linspace(0, 1, 6).tolist())
    return _chart(lines, _legend(evaluations, methods), recall, _tenths("Precision", lines))


def f_curves(evaluations: Sequence[Evaluation], methods: Sequence[str] = ()) -> str:
    lines = [(range(256), each.curves["pooled_f"]) for each in evaluations]
    threshold = Axis("Threshold", range(0, 256, 51))
    return _chart(lines, _legend(evaluations, methods), threshold, _tenths("F-measure", lines))


def figure_against(key: str, across: Axis, lines: Mapping[str, Sequence[Evaluation]]) -> str:
    """Each line has an evaluation for each tick."""
    heights = [[each.figures[key] for each in line] for line in lines.values()]
    low, high = math.floor(np.min(heights) * 100), math.floor(np.max(heights) * 100) + 1
    step = math.ceil((high - low) / _MOST_STEPS)
    up = Axis(key, [hundredth / 100 for hundredth in range(low, high + step, step)])
    legend = [
        {"label": _shortened(label), "colour": colour, "dash": "none"}
        for label, colour in zip(lines, COLOURS, strict=False)
    ]
    return _chart([(across.ticks, line) for line in heights], legend, across, up)


def as_pdf(svg: str) -> bytes:
    """A chart as vectors and text, for LaTeX. The same chart gives the same bytes."""
    from reportlab.graphics import renderPDF
    from reportlab.pdfgen.canvas import Canvas
    from svglib.svglib import svg2rlg

    drawing = svg2rlg(io.BytesIO(svg.encode()))
    assert drawing
    canvas = Canvas(file := io.BytesIO(), (drawing.width, drawing.height), invariant=True)
    renderPDF.draw(drawing, canvas, 0, 0)
    canvas.save()
    return file.getvalue()


def svg_uri(svg: str) -> str:
    return data_uri(svg.encode(), "image/svg+xml")


def pr_curve_uri(evaluations: Sequence[Evaluation]) -> str:
    return svg_uri(pr_curves(evaluations))


def _legend(evaluations: Sequence[Evaluation], methods: Sequence[str]) -> list[dict[str, str]]:
    legend = []
    for index, each in enumerate(evaluations):
        lap, colour = divmod(methods.index(each.method) if methods else index, len(COLOURS))
        label = _shortened(each.method if methods else f"{each.method} on {each.dataset}")
        legend.append(
            {"label": label, "colour": COLOURS[colour], "dash": DASHES[lap % len(DASHES)]}
        )
    return legend


def _tenths(title: str, lines: Sequence[Line]) -> Axis:
    lowest = min(min(heights) for _, heights in lines)
    return Axis(title, [tenth / 10 for tenth in range(min(math.floor(lowest * 10), 8), 11)])


def _chart(lines: Sequence[Line], legend: list[dict[str, str]], across: Axis, up: Axis) -> str:
    drawn = [
        {**key, "points": np.column_stack([across.place(x, WIDTH), up.place(y, HEIGHT)])}
        for key, (x, y) in zip(legend, lines, strict=True)
    ]
    return render_page("curves.svg", lines=drawn, across=across, up=up, width=WIDTH, height=HEIGHT)


def _shortened(label: str) -> str:
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"
