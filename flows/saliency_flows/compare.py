"""Set finished evaluations side by side."""

from collections.abc import Sequence

from saliency_core.errors import UsageError
from saliency_core.io import urls
from saliency_core.reports.comparison import USUAL_FIGURES, Comparison
from saliency_core.reports.evaluation_files import Folder, read_evaluation, write_comparison


def compare(
    evaluations: Sequence[urls.Location],
    out: urls.Location,
    *,
    metrics: Sequence[str] = USUAL_FIGURES,
    baseline: str | None = None,
) -> Comparison:
    """Write the tables, paired differences, curves and report of some `evaluate` outputs."""
    loaded = {urls.absolute(location): read_evaluation(location) for location in evaluations}
    sources: dict[tuple[str, str], str] = {}
    for url, each in loaded.items():
        if (first := sources.setdefault((each.method, each.dataset), url)) != url:
            raise UsageError(
                f"{urls.display(first)} and {urls.display(url)} are both {each.method} on "
                f"{each.dataset}. Evaluate one again with another --method or --dataset."
            )
    comparison = Comparison(list(loaded.values()), metrics, baseline)
    write_comparison(Folder(out, "comparison"), comparison)
    return comparison
