"""Score maps against masks."""

from saliency_core.inputs.labels import Labels
from saliency_core.inputs.names import OUTPUT_FOLDERS
from saliency_core.inputs.pairs import name_of
from saliency_core.inputs.scored_folders import maps_folder, masks_folder
from saliency_core.io import urls
from saliency_core.rendering.results import models_of
from saliency_core.reports.evaluation_sources import Sources
from saliency_flows.cluster.handle import Cluster
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, MaskValues
from saliency_flows.steps.evaluating import EvaluateSummary, Evaluating


@flow
def evaluate(
    maps: Location,
    masks: Location,
    out: Location | None = None,
    *,
    method: str | None = None,
    dataset: str | None = None,
    images: Location | None = None,
    map_suffix: str = "",
    mask_suffix: str = "",
    allow_missing: bool = False,
    foreground: MaskValues = None,
    ignore: MaskValues = None,
    by: str | None = None,
    metadata: Location | None = None,
    image_column: str | None = None,
    cluster: Compute = HERE,
) -> EvaluateSummary:
    """Score every mask's map, but for those that an earlier run into `out` has scored.

    Args:
        maps: A folder of maps, or the output of predict.
        masks: A folder of masks, or a dataset.
        out: Where to write the figures, scores, curves and report.
        method: By default, named after the maps' folder.
        dataset: By default, named after the masks' folder.
        images: The photos, to show in the report. By default, the dataset's.
        map_suffix: What maps add to a name, such as _sal.
        mask_suffix: What masks add to a name, such as _gt.
        allow_missing: Leave out, and count, masks with no map.
        foreground: The values that mark the object in a mask.
        ignore: The values of pixels that count neither way.
        by: A field of the samples or a column of the metadata, to give figures for each value.
        metadata: A CSV, JSON Lines or Parquet table with a row for each photo.
        image_column: The column of photos in Parquet files, such as data.image.
    """
    sources = Sources(
        maps=maps_folder(maps),
        masks=urls.absolute(masks),
        images="" if images is None else urls.absolute(images),
        map_suffix=map_suffix,
        mask_suffix=mask_suffix,
        image_column=image_column,
        labels=Labels.parse(foreground, ignore),
    )
    paired = pair_up(sources, out, allow_missing, by, metadata, cluster)
    return report(score(paired, cluster), sources, method, dataset, cluster)


@task("pair")
def pair_up(
    sources: Sources,
    out: urls.Location | None,
    allow_missing: bool,
    by: str | None,
    metadata: urls.Location | None,
    cluster: Cluster,
) -> Evaluating:
    matching = sources.match(None if metadata else by, cluster.spread)
    return Evaluating(sources, matching, out, allow_missing, by, metadata)


@task("score")
def score(paired: Evaluating, cluster: Cluster) -> Evaluating:
    return paired.score(cluster)


@task("report")
def report(
    scored: Evaluating, sources: Sources, method: str | None, dataset: str | None, cluster: Cluster
) -> EvaluateSummary:
    dataset = dataset or name_of(masks_folder(sources.masks))
    if not method and urls.basename(sources.maps) in (OUTPUT_FOLDERS["map"], "tars", "parquet"):
        method = models_of(urls.join(urls.parent(sources.maps), OUTPUT_FOLDERS["map"]))
    return scored.report(method or name_of(sources.maps, besides=dataset), dataset, cluster)
