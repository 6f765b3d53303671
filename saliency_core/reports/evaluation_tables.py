"""The table of methods by datasets, as plain text, Markdown, CSV and LaTeX."""

from collections.abc import Sequence

from saliency_core.metrics.totals import FIGURES, LOWER_IS_BETTER
from saliency_core.reports.comparison import DECIMALS, FLAG, SECONDS, Cell, Comparison
from saliency_core.reports.escaping import aligned, csv_table, latex, markdown
from saliency_core.reports.evaluation import Evaluation


def heading(figure: str) -> str:
    if figure == SECONDS:
        return "s a photo ↓"
    return f"{FIGURES[figure]} {'↓' if figure in LOWER_IS_BETTER else '↑'}"


def markdown_table(evaluations: Sequence[Evaluation]) -> str:
    """The usual figures of some evaluations."""
    return as_markdown(Comparison(evaluations))


def as_text(table: Comparison) -> str:
    """A block for each dataset, with differences from the baseline under each method."""
    differences = table.against_baseline()
    lines = []
    for dataset in table.datasets:
        rows = [[dataset, *table.columns]]
        for each in table.on(dataset):
            values = each.figures | {SECONDS: each.seconds}
            figures = (_shown(Cell(values.get(key)), "-", "", "") for key in table.columns)
            rows.append([each.method + FLAG * table.is_flagged(each), *figures])
            if row := differences.get((dataset, each.method)):
                spans = (f"{d.low:+.3f}..{d.high:+.3f}" if d else "-" for d in row)
                rows.append(
                    [f"  vs {table.baseline}", *(f"{d.value:+.3f}" if d else "-" for d in row)]
                )
                rows.append(["  95% interval", *spans])
        lines += [*aligned([row + [""] * (len(rows[0]) - len(row)) for row in rows]), ""]
    return "\n".join(lines + table.notes()).rstrip()


def as_markdown(table: Comparison) -> str:
    columns = [
        f"{markdown(dataset)} {heading(key)}" for dataset in table.datasets for key in table.columns
    ]
    rows = [["Method", *columns], [":--", *["--:"] * len(columns)]] + [
        [markdown(method), *(_shown(cell, "-", "**%s**", FLAG) for cell in table.row(method))]
        for method in table.methods
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines + [f"\n{markdown(note)}" for note in table.notes()]) + "\n"


def as_csv(table: Comparison) -> str:
    columns = [f"{dataset} {key}" for dataset in table.datasets for key in table.columns]
    rows: list[list[object]] = [["method", *columns, "note"]]
    for method in table.methods:
        values = ("-" if cell.value is None else round(cell.value, 6) for cell in table.row(method))
        rows.append([method, *values, " ".join(table.notes(method))])
    return csv_table(rows)


def as_latex(table: Comparison) -> str:
    width, count = len(table.columns), len(table.datasets)
    datasets = [rf"\multicolumn{{{width}}}{{c}}{{{latex(name)}}}" for name in table.datasets]
    rules = (rf"\cmidrule(lr){{{2 + i * width}-{1 + (i + 1) * width}}}" for i in range(count))
    figures = [
        heading(key).replace("↑", r"$\uparrow$").replace("↓", r"$\downarrow$")
        for key in table.columns
    ]
    rows = [
        [latex(method), *(_shown(c, "--", r"\textbf{%s}", r"\dag{}") for c in table.row(method))]
        for method in table.methods
    ]
    notes = [latex(note).replace(FLAG, r"\dag{}") for note in table.notes()]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{l{'c' * width * count}}}",
        r"\toprule",
        _latex_row(["", *datasets]),
        " ".join(rules),
        _latex_row(["Method", *figures * count]),
        r"\midrule",
        *map(_latex_row, rows),
        r"\bottomrule",
        r"\end{tabular}",
        *(rf"\par{{\footnotesize {note}}}" for note in notes),
    ]
    return "\n".join(lines) + "\n"


def differences_csv(table: Comparison) -> str:
    header = ["dataset", "method", "baseline", "metric", "difference", "low", "high", "verdict"]
    return csv_table([header, *([*each, each.verdict] for each in table.differences())])


def groups_csv(evaluation: Evaluation) -> str:
    ends = ("", "_low", "_high")
    rows: list[list[object]] = [
        [evaluation.by, "photos", *(key + end for key in FIGURES for end in ends)]
    ]
    for value, group in evaluation.by_value.items():
        cells = (x for key in FIGURES for x in (group.figures[key], *group.intervals[key]))
        rows.append([value, group.images, *cells])
    return csv_table(rows)


def _shown(cell: Cell, dash: str, bold: str, flag: str) -> str:
    if cell.value is None:
        return dash
    number = f"{cell.value:.{DECIMALS}f}"
    return (bold % number if cell.best else number) + flag * cell.flagged


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
