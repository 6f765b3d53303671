"""The tables and charts of `reproduce`, from the evaluations of its rows."""

from collections.abc import Iterable, Mapping, Sequence

from saliency_core.io import urls
from saliency_core.papers.claims import judged
from saliency_core.papers.experiments import FIGURES, Configuration
from saliency_core.reports.comparison import Comparison, Difference
from saliency_core.reports.curves import Axis, figure_against
from saliency_core.reports.escaping import csv_table
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import Content, Folder, dataset_stem, write_comparison

Results = Sequence[Mapping[str, Evaluation]]
"""For each test set, the evaluations by their rows' names."""


def write_rows(folder: str, results: Results, names: Iterable[str]) -> Comparison:
    names = dict.fromkeys(names)
    comparison = Comparison([one[name] for one in results for name in names], FIGURES)
    write_comparison(Folder(folder, "comparison"), comparison)
    return comparison


def write_claims(folder: str, results: Results, beta: int, repeats: int) -> list[Difference]:
    claims = [claim for result in results for claim in judged(result, beta, repeats)]
    rows = [[*x[:4], *(round(value, 6) for value in x[4:]), x.verdict] for x in claims]
    _write(folder, [*Difference._fields, "verdict"], rows, {})
    return claims


def write_figure_6(
    folder: str, results: Results, sweep: Mapping[int, Configuration]
) -> list[list[object]]:
    rows: list[list[object]] = []
    charts: dict[str, str] = {}
    for number, result in enumerate(results, 1):
        line = {beta: result[each.name] for beta, each in sweep.items()}
        rows += [[each.dataset, beta, *_figures(each)] for beta, each in line.items()]
        charts[f"mae-{dataset_stem(number, line[0].dataset)}.svg"] = figure_against(
            "mae", Axis("β", list(line)), {line[0].dataset: list(line.values())}
        )
    _write(folder, ["dataset", "beta", *FIGURES], rows, charts)
    return rows


def write_learning_curves(
    folder: str, results: Results, curves: Mapping[str, Mapping[int, Configuration]]
) -> list[list[object]]:
    rows: list[list[object]] = []
    charts: dict[str, str] = {}
    counts = list(next(iter(curves.values())))
    for number, result in enumerate(results, 1):
        lines = {label: [result[x.name] for x in line.values()] for label, line in curves.items()}
        rows += [
            [each.dataset, label, count, *_figures(each)]
            for label, line in lines.items()
            for count, each in zip(counts, line, strict=True)
        ]
        stem = dataset_stem(number, next(iter(result.values())).dataset)
        across = Axis("Training photos", counts, logarithmic=True)
        charts |= {f"{key}-{stem}.svg": figure_against(key, across, lines) for key in FIGURES}
    _write(folder, ["dataset", "method", "photos", *FIGURES], rows, charts)
    return rows


def _figures(evaluation: Evaluation) -> list[float]:
    return [round(evaluation.figures[key], 6) for key in FIGURES]


def _write(
    folder: urls.Location,
    header: list[str],
    rows: Sequence[Sequence[object]],
    charts: Mapping[str, Content],
) -> None:
    Folder(folder, "figure").write({**charts, "table.csv": csv_table([header, *rows])})
