"""`saliency compare`"""

from typing import Annotated

import typer


def command(
    evaluations: Annotated[
        list[str],
        typer.Argument(metavar="EVALUATION...", help="Folders written by evaluate --out."),
    ],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="Where to write tables, curves and the report.")
    ],
    metrics: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="The table's columns, such as max_f,mae,s_measure."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="METHOD", help="What differences are from. By default, the first."),
    ] = None,
) -> None:
    """Compare methods over datasets: tables, paired differences and curves."""
    from saliency_core.io import urls
    from saliency_core.reports.comparison import USUAL_FIGURES
    from saliency_core.reports.evaluation_tables import as_text
    from saliency_flows.compare import compare
    from saliency_flows.console import say

    chosen = [name.strip() for name in metrics.split(",")] if metrics else USUAL_FIGURES
    print(as_text(compare(evaluations, out, metrics=chosen, baseline=baseline)))
    say(f"Report: {urls.display(urls.join(out, 'report.html'))}")
