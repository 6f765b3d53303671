"""Score a folder of maps against a folder of masks."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.pairs import Pair, Pairing, name_of, pair_folders
from saliency_core.inputs.photos import decode_photo
from saliency_core.inputs.scored_folders import (
    check_not_photos,
    maps_folder,
    masks_folder,
    pair_maps,
)
from saliency_core.io import files, urls
from saliency_core.metrics.totals import GROUPS, Totals
from saliency_core.rendering.current_maps import current_maps
from saliency_core.rendering.results import models_of
from saliency_core.reports.escaping import one_line
from saliency_core.reports.evaluation import Evaluation, Example, Group
from saliency_core.reports.evaluation_files import EVALUATION_FILES, Folder, write_evaluation
from saliency_core.reports.evaluation_report import BEST, WORST, example_pictures
from saliency_flows.cluster.handle import Cluster
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, MaskValues
from saliency_flows.tasks.evaluate import Fetched, Scored, ScoreJob

NAMED_MISSING = 5


@dataclass(frozen=True)
class EvaluateSummary:
    evaluation: Evaluation
    failures: list[tuple[str, str]]
    """The name of each pair that could not be read, and the cause."""


@dataclass(frozen=True)
class _Paired:
    maps: str
    masks: str
    pairing: Pairing
    photos: dict[str, str]
    """The URL of each pair's photo, to illustrate the report."""
    folder: Folder | None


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
    cluster: Compute = HERE,
) -> EvaluateSummary:
    """Score every mask's map.

    Args:
        maps: A folder of maps, or the output of predict.
        masks: A folder of masks, or a dataset.
        out: Where to write the figures, scores, curves and report.
        method: By default, named after the maps' folder.
        dataset: By default, named after the masks' folder.
        images: The photos, to show in the report.
        map_suffix: What maps add to a name, such as _sal.
        mask_suffix: What masks add to a name, such as _gt.
        allow_missing: Leave out, and count, masks with no map.
        foreground: The values that mark the object in a mask.
        ignore: The values of pixels that count neither way.
    """
    labels = Labels.parse(foreground, ignore)
    paired = pair_up(maps, masks, out, images, map_suffix, mask_suffix, labels, allow_missing)
    scored = score(paired, labels, cluster)
    return report(scored, paired, method, dataset)


@task("pair")
def pair_up(
    maps: urls.Location,
    masks: urls.Location,
    out: urls.Location | None,
    images: urls.Location | None,
    map_suffix: str,
    mask_suffix: str,
    labels: Labels,
    allow_missing: bool,
) -> _Paired:
    maps, masks = maps_folder(maps), masks_folder(masks)
    check_not_photos(maps, masks)
    pairing = pair_maps(maps, masks, map_suffix, mask_suffix, EVALUATION_FILES, current_maps(maps))
    pairing = pairing.labelled(labels)
    _check_pairing(pairing, urls.display(maps), urls.display(masks), allow_missing)
    photos = {} if images is None else _photo_urls(images, masks, mask_suffix)
    folder = None if out is None else Folder(out, "evaluation")
    if folder:
        folder.check(EVALUATION_FILES)
    return _Paired(maps, masks, pairing, photos, folder)


@task("score")
def score(paired: _Paired, labels: Labels, cluster: Cluster) -> Scored:
    scored = _score(paired.pairing.pairs, cluster)
    if labels.foreground and scored.totals.count("empty") == scored.totals.count():
        masks = urls.display(paired.masks)
        raise UsageError(f"No mask in {masks} has a value that --foreground names.")
    return scored


@task("report")
def report(
    scored: Scored, paired: _Paired, method: str | None, dataset: str | None
) -> EvaluateSummary:
    totals, rows, failures = scored
    pairing, photos, folder = paired.pairing, paired.photos, paired.folder
    dataset = dataset or name_of(paired.masks)
    method = method or models_of(paired.maps) or name_of(paired.maps, besides=dataset)
    worst, best = _examples(rows, pairing.pairs, photos) if folder else ([], [])
    resampled = {key: values.tolist() for key, values in totals.resampled().items()}
    evaluation = Evaluation(
        method=method,
        dataset=dataset,
        images=totals.count(),
        figures=totals.figures(),
        missing=len(pairing.without_image),
        failed=len(failures),
        resized=int(rows["resized"].to_numpy().sum()),
        maps_without_mask=len(pairing.without_mask),
        empty_masks=totals.count("empty"),
        partly_ignored=int(np.count_nonzero(rows["ignored_share"].to_numpy())),
        trimaps=int(rows["is_trimap"].to_numpy().sum()),
        false_alarm=totals.false_alarm(),
        groups={
            group: Group(images=totals.count(group), figures=totals.figures(group))
            for group in GROUPS
            if totals.count(group)
        },
        names_digest=_digest(rows["name"].to_pylist()),
        masks_digest=_digest(rows["name"].to_pylist() + rows["mask_digest"].to_pylist()),
        curves={key: curve.tolist() for key, curve in totals.curves().items()},
        resamples=len(resampled["mae"]),
        resampled=resampled,
        worst=worst,
        best=best,
    )
    if folder:
        missing = [(name, "It has no map.") for name in pairing.without_image]
        write_evaluation(folder, evaluation, rows, missing + failures)
    return EvaluateSummary(evaluation, failures)


def _check_pairing(pairing: Pairing, maps: str, masks: str, allow_missing: bool) -> None:
    missing = pairing.without_image
    if not pairing.pairs:
        if not missing:
            raise UsageError(f"There are no masks in {masks}, or none with the --mask-suffix.")
        if not pairing.without_mask:
            raise UsageError(f"There are no maps in {maps}, or none with the --map-suffix.")
        raise UsageError(
            f"No map in {maps} is named like a mask (compare {pairing.without_mask[0]} with "
            f"{missing[0]}). If one side adds an ending, give --map-suffix or --mask-suffix."
        )
    if missing and not allow_missing:
        named = ", ".join(missing[:NAMED_MISSING]) + (", …" if missing[NAMED_MISSING:] else "")
        raise UsageError(
            f"{maps} has no map for {len(missing):,} of {len(missing) + len(pairing.pairs):,} "
            f"masks ({named}). To score the others, give --allow-missing."
        )


def _photo_urls(images: urls.Location, masks: str, mask_suffix: str) -> dict[str, str]:
    pairs = pair_folders(images, masks, second_suffix=mask_suffix).pairs
    if not pairs:
        raise UsageError(f"No photo in {urls.display(images)} is named like a mask.")
    return {pair.name: pair.image.url for pair in pairs}


def _score(pairs: list[Pair], cluster: Cluster) -> Scored:
    job = ScoreJob.like(pairs[0])
    totals, tables, failures = Totals.of([]), [], []
    for scored in cluster.map_items(job, pairs):
        totals += scored.totals
        failures += scored.failures
        if scored.rows.num_rows:
            tables.append(scored.rows)
    failures.sort()
    if not tables:
        raise UsageError("No pair could be read. The first, {}: {}".format(*failures[0]))
    return Scored(totals, pa.concat_tables(tables).sort_by("name").combine_chunks(), failures)


def _digest(texts: Iterable[str]) -> str:
    return hashlib.blake2b("\0".join(texts).encode(), digest_size=16).hexdigest()


def _examples(
    rows: pa.Table, pairs: list[Pair], photos: dict[str, str]
) -> tuple[list[Example], list[Example]]:
    """The worst photos, from the worst on, and the best, from the best on."""
    ranking = np.argsort(rows["s_measure"].to_numpy(), kind="stable")
    best = min(BEST, len(ranking) // 2)
    worst = min(WORST, len(ranking) - best)
    chosen = rows.take(np.concatenate([ranking[:worst], ranking[::-1][:best]])).to_pylist()
    names = {row["name"] for row in chosen}
    by_name = {pair.name: pair for pair in pairs if pair.name in names}
    examples = [_example(row, by_name[row["name"]], photos.get(row["name"])) for row in chosen]
    return examples[:worst], examples[worst:]


def _example(row: dict[str, Any], pair: Pair, photo_url: str | None) -> Example:
    saliency, (mask, ignored, _), _ = Fetched.of(pair).decode()
    photo = None
    # The photo only illustrates, so one that cannot be read costs no score.
    with suppress(PictureError, MissingFile, Forbidden):
        photo = decode_photo(files.read_bytes(photo_url)).pixels if photo_url else None
    scores = {key: row[key] for key in ("s_measure", "max_f", "mae")}
    return Example(one_line(pair.name), scores, example_pictures(saliency, mask, photo, ignored))
