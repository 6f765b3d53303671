"""`saliency compare`"""

from typing import Annotated

import typer

MetricsOption = Annotated[
    str | None,
    typer.Option(metavar="A,B,...", help="The table's columns, such as max_f,mae,s_measure."),
]


def chosen_metrics(given: str | None) -> list[str]:
    from saliency_core.reports.comparison import USUAL_FIGURES

    return [name.strip() for name in given.split(",")] if given else list(USUAL_FIGURES)


def command(
    evaluations: Annotated[
        list[str],
        typer.Argument(metavar="EVALUATION...", help="Folders that evaluate or test wrote."),
    ],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Where to write tables, curves and the report.")
    ],
    metrics: MetricsOption = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="METHOD", help="What differences are from. By default, the first."),
    ] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Another name for a method, or for one EVALUATION."),
    ] = None,
) -> None:
    """Compare methods over datasets: tables, paired differences, curves and maps."""
    from saliency_core.errors import UsageError
    from saliency_core.io import urls
    from saliency_core.reports.evaluation_tables import as_text
    from saliency_flows.compare import compare
    from saliency_flows.console import say

    names = dict(each.partition("=")[::2] for each in rename or ())
    if not all(names.values()):
        raise UsageError("--rename takes OLD=NEW, such as --rename default-1a2b=Ours.")
    chosen = chosen_metrics(metrics)
    print(as_text(compare(evaluations, out, metrics=chosen, baseline=baseline, rename=names)))
    say(f"Report: {urls.display(urls.join(out, 'report.html'))}")
