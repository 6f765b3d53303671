"""Write the objects of an output folder as COCO JSON or as a YOLO dataset."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import UsageError
from saliency_core.inputs.coco import PRODUCER
from saliency_core.inputs.sources import among_outputs
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import batched
from saliency_core.ledger.archive_rows import StoredRows
from saliency_core.ledger.corrections import corrections_of, match_corrections
from saliency_core.ledger.database import Database
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.locating import Locator, last_urls
from saliency_core.ledger.origins import History
from saliency_core.rendering.results import SCHEMA, Located, Row, read_results, require_results
from saliency_core.rendering.where import check_where, matching_results
from saliency_core.reports.labels import Labelled, write_coco, write_yolo
from saliency_flows.cluster.children import scratch_folder
from saliency_flows.cluster.handle import Cluster
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location
from saliency_flows.steps.remembered import corrections_in_use
from saliency_flows.tasks.counts import KEPT_FAILURES
from saliency_flows.tasks.labels import Batch, Format, LabelledBatch, LabelsJob, ToLabel

_UNFINISHED = ".saliency-unfinished"
_LOCATED_TOGETHER, _MOST_IN_A_SHARD = 4096, 512
_NEEDED = [
    "path",
    "shard",
    "key",
    "width",
    "height",
    "confidence",
    "model",
    "corrected",
    "map",
    "mask",
]


@dataclass
class LabelsSummary:
    photos: int = 0
    objects: int = 0
    corrected: int = 0
    """Those of `photos` whose labels are a person's correction."""
    failed: int = 0
    failures: list[tuple[str, str]] = field(default_factory=list)

    def describe(self) -> str:
        return (
            f"Exported {self.objects:,} object(s) in {self.photos:,} photo(s): "
            f"{self.photos - self.corrected:,} model-labelled, and {self.corrected:,} corrected."
        )


@flow
def export_labels(
    folder: Location,
    out: Location,
    *,
    format: Format,
    where: str | None = None,
    name: str = "object",
    root: Location | None = None,
    cluster: Compute = HERE,
) -> LabelsSummary:
    """Write the objects that predict found as labels for other tools. No model runs.

    Args:
        folder: A folder that predict wrote.
        out: A new folder for the labels and copies of the photos, or for COCO a JSON file alone.
        format: coco or yolo.
        where: SQL over the table. Only photos that match are exported.
        name: The name of the objects' class.
        root: Where the corpus lies, if it has moved.
    """
    folder, out = urls.absolute(folder), urls.absolute(out)
    job, corrections, total = check(folder, out, format, where, name)
    corpus = None if root is None else urls.absolute(root)
    return export(job, folder, out, where, name, corrections, corpus, total, cluster)


@task("check")
def check(
    folder: str, out: str, format: Format, where: str | None, name: str
) -> tuple[LabelsJob, str | None, int]:
    """Refuse what is wrong before anything is written, and count the photos."""
    if format not in get_args(Format):
        raise UsageError(f"The format is coco or yolo, not {format}.")
    if not name.strip() or not name.isprintable():
        raise UsageError("--name must be one line of text.")
    require_results(folder)
    corrections = corrections_in_use(History.read(folder), folder)
    is_file = format == "coco" and out.lower().endswith(".json")
    if among_outputs(out, folder) or out == corrections or not _is_free(out, is_file):
        raise UsageError(f"{urls.display(out)} would be replaced. Choose another --out.")
    if not (total := sum(map(len, _rows(folder, where)))):
        raise UsageError(f"{urls.display(folder)} has no photo to export.")
    return LabelsJob(format, None if is_file else out), corrections, total


@task("export")
def export(
    job: LabelsJob,
    folder: str,
    out: str,
    where: str | None,
    name: str,
    corrections: str | None,
    root: str | None,
    total: int,
    cluster: Cluster,
) -> LabelsSummary:
    summary, size = LabelsSummary(), min(cluster.shard_size(job, total), _MOST_IN_A_SHARD)
    if job.folder:
        files.write_bytes(urls.join(out, _UNFINISHED), b"")
    with scratch_folder() as scratch, closing(Database(scratch)) as db:
        locate = Locator(Ledger(folder, db), StoredRows(folder, db), last_urls(folder, root))
        match_corrections(db, corrections, "SELECT input AS name, stem FROM records")
        located = locate.in_batches(_rows(folder, where), pa.schema(map(SCHEMA.field, _NEEDED)))
        wanted = (x for rows, places in located for x in _to_label(rows, places, db))
        shards = (Batch(*each) for each in enumerate(batched(wanted, size)))
        photos = _in_order(cluster.map(job, shards, total), summary)
        if job.format == "yolo":
            write_yolo(out, photos, name)
        else:
            write_coco(
                urls.join(out, "annotations/instances.json") if job.folder else out, photos, name
            )
    if job.folder and not summary.failed:
        files.remove(urls.join(out, _UNFINISHED))
    return summary


def _is_free(out: str, is_file: bool) -> bool:
    """People edit the files of a finished dataset, so only an unfinished one is written again."""
    if not files.exists(out):
        return True
    if not files.is_dir(out):
        return is_file and PRODUCER.encode() in files.read_range(out, 0, 64)
    names = {found.name for found in listing.list_dir(out)}
    return not is_file and (not names or _UNFINISHED in names)


def _rows(folder: str, where: str | None) -> Iterator[pa.RecordBatch]:
    """Photos that predict filtered out stay out, unless the condition speaks of the status."""
    columns = set() if where is None else check_where(where, before_pictures=False)
    statuses = pa.array(["ok", "filtered"] if "status" in columns else ["ok"])
    for rows in read_results(folder):
        rows = rows.filter(pc.is_in(rows["status"], statuses))
        if where is not None and len(rows):
            rows = rows.filter(matching_results(where, rows))
        for start in range(0, len(rows), _LOCATED_TOGETHER):
            yield rows.slice(start, _LOCATED_TOGETHER).select(_NEEDED)


def _to_label(rows: list[Row], places: dict[str, Located], db: Database) -> Iterator[ToLabel]:
    corrections = corrections_of(db, rows)
    return (
        ToLabel(x, places[x["path"]], corrections.get(x["path"]))
        for x in rows
        if x["path"] in places
    )


def _in_order(batches: Iterator[LabelledBatch], summary: LabelsSummary) -> Iterator[Labelled]:
    """The photos in the table's order, whichever worker finishes first, counted on their way."""
    waiting, due = {}, 0
    for batch in batches:
        waiting[batch.number] = batch
        while due in waiting:
            _, photos, failures = waiting.pop(due)
            due += 1
            summary.photos += len(photos)
            summary.objects += sum(len(each.objects) for each in photos)
            summary.corrected += sum(x.about["label_source"] == "correction" for x in photos)
            summary.failed += len(failures)
            summary.failures = (summary.failures + failures)[:KEPT_FAILURES]
            yield from photos
