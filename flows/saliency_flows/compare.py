"""Set finished evaluations side by side."""

from collections.abc import Mapping, Sequence

from saliency_core.errors import UsageError
from saliency_core.io import urls
from saliency_core.reports.comparison import USUAL_FIGURES, Comparison
from saliency_core.reports.escaping import one_line
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import (
    evaluation_folder,
    evaluations_in,
    read_evaluation,
)
from saliency_flows.cluster.handle import Cluster
from saliency_flows.steps.comparing import write_with_figures


def compare(
    evaluations: Sequence[urls.Location],
    out: urls.Location,
    *,
    metrics: Sequence[str] = USUAL_FIGURES,
    baseline: str | None = None,
    rename: Mapping[str, str] = {},
) -> Comparison:
    """Write the tables, paired differences, curves, figures and report of some evaluations.

    `rename` gives new names, by a method's name or by an evaluation's folder.
    """
    found = (folder for each in evaluations for folder in evaluations_in(each))
    loaded = _renamed({folder: read_evaluation(folder) for folder in found}, rename)
    folders: dict[tuple[str, str], str] = {}
    for url, each in loaded.items():
        if (first := folders.setdefault((each.method, each.dataset), url)) != url:
            raise UsageError(
                f"{urls.display(first)} and {urls.display(url)} are both {each.method} on "
                f"{each.dataset}. Give --rename FOLDER=NAME, or evaluate one again with another "
                "--method or --dataset."
            )
    comparison = Comparison(
        [*loaded.values()], metrics, baseline and rename.get(baseline, baseline)
    )
    with Cluster(device="cpu") as cluster:
        write_with_figures(comparison, folders, out, cluster)
    return comparison


def _renamed(loaded: dict[str, Evaluation], names: Mapping[str, str]) -> dict[str, Evaluation]:
    renamed = dict(loaded)
    for old, new in names.items():
        meant = [
            url for url, x in loaded.items() if old == x.method or url == evaluation_folder(old)
        ]
        if not meant:
            methods = ", ".join(dict.fromkeys(each.method for each in loaded.values()))
            raise UsageError(f"There is no {urls.display(old)} to rename, only {methods}.")
        renamed |= {url: loaded[url].model_copy(update={"method": one_line(new)}) for url in meant}
    return renamed
