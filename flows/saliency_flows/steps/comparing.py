"""From finished evaluations to the files of a comparison."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from saliency_core.errors import SaliencyError
from saliency_core.io import urls
from saliency_core.models.loading import is_function
from saliency_core.reports.comparison import Comparison
from saliency_core.reports.comparison_figure import draw_figure, most_different
from saliency_core.reports.evaluation_files import (
    COMPARISON_FILES,
    Folder,
    read_scores,
    write_comparison,
)
from saliency_core.reports.evaluation_sources import Sources
from saliency_core.reports.score_rows import Row
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.steps.evaluating import Method

_SAME_MAP = 0.005
"""In MAE. A model's maps differ a little between devices."""


def write_with_figures(
    table: Comparison,
    folders: Mapping[tuple[str, str], str],
    out: urls.Location,
    cluster: Cluster,
    models: Collection[str] = (),
) -> None:
    """`folders` holds the evaluations, by method and dataset.

    A model that imports code is run only if the user has just named it, among `models`.
    """
    folder, figures = Folder(out, "comparison"), {}
    folder.check(COMPARISON_FILES)
    for number, dataset in enumerate(table.datasets):
        comparable = [each.method for each in table.on(dataset) if not table.is_flagged(each)]
        if comparable[1:]:
            places = {method: folders[method, dataset] for method in comparable}
            if figure := _figure(places, urls.join(folder.state, str(number)), cluster, models):
                figures[dataset] = figure
    write_comparison(folder, table, figures)


def _figure(
    folders: Mapping[str, str], cache: str, cluster: Cluster, models: Collection[str]
) -> bytes | None:
    try:
        names = most_different([read_scores(x, ["name", "s_measure"]) for x in folders.values()])
    except SaliencyError as error:
        say(f"There is no figure of maps. {error}")
        return None
    columns = {}
    for number, (method, folder) in enumerate(folders.items()):
        if rows := _drawn(folder, names, f"{cache}-{number}.json", cluster, models):
            columns[method] = [row["pictures"] for row in rows]
        else:
            say(f"The figure of maps leaves out {method}: the maps that it scored are not found.")
    if len(columns) < 2:
        return None
    by_photo = list(zip(*columns.values(), strict=True))
    photos = [next(filter(None, (x.get("photo") for x in row)), None) for row in by_photo]
    cells = [
        [photo] * any(photos) + [row[0]["mask"], *(x["map"] for x in row)]
        for photo, row in zip(photos, by_photo, strict=True)
    ]
    return draw_figure([*["Photo"] * any(photos), "Mask", *columns], cells)


def _drawn(
    folder: str, names: Sequence[str], cache: str, cluster: Cluster, models: Collection[str]
) -> list[Row]:
    """None of them unless the maps and masks are still those that were scored."""
    sources = Sources.read(Folder(folder, "evaluation").state)
    if sources and (sources.model in models or not is_function(sources.model)):
        with suppress(SaliencyError):
            drawn = Method(sources, sources.match()).draw([*names], cache, cluster)
            scored = read_scores(folder, ["name", "mae", "mask_digest"], names).to_pylist()
            if len(drawn) == len(names) and all(_same(x, drawn[x["name"]]) for x in scored):
                return [drawn[name] for name in names]
    return []


def _same(then: Row, now: Row) -> bool:
    return then["mask_digest"] == now["mask_digest"] and abs(then["mae"] - now["mae"]) < _SAME_MAP
