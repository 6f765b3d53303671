"""Bring an output folder up to date with a corpus: list, plan, predict, publish."""

import dataclasses
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, get_args

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.io import files, urls
from saliency_core.io.lease import Lease, Permit
from saliency_core.io.status import RunStatus, planning, repeating, reporting
from saliency_core.ledger.corrections import NONE, folders_of
from saliency_core.ledger.database import Database
from saliency_core.ledger.kept import Packing
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.listings import (
    list_corpus,
    list_outputs,
    remove_empty_shapes,
    remove_partials,
)
from saliency_core.ledger.locating import Locator, listed_urls
from saliency_core.ledger.origins import History, Source
from saliency_core.ledger.pieces import pieces_folder
from saliency_core.ledger.planning import OnModelChange, Plan, Request
from saliency_core.ledger.publishing import Bucket, Publisher, sealed_fingerprint, stored_buckets
from saliency_core.models.base import Model
from saliency_core.models.loading import is_function, load_model
from saliency_core.models.shipped import SHIPPED
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.where import check_options
from saliency_core.reports.predict_report import write_predict_report
from saliency_flows.cluster.children import scratch_folder
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.orchestration import flow, is_retry, task
from saliency_flows.parameters import HERE, Compute, Location, in_form
from saliency_flows.steps.estimate import Estimate, estimate
from saliency_flows.steps.inputs import Images, Inputs
from saliency_flows.steps.predicting import Predicting
from saliency_flows.steps.remembered import FUNCTION, corrections_for, model_for
from saliency_flows.steps.summary import RunSummary
from saliency_flows.tasks.counts import KEPT_FAILURES, Counts
from saliency_flows.tasks.packing import PackJob
from saliency_flows.tasks.predict import PhotosJob
from saliency_flows.tasks.tars import SamplesJob

_PUBLISH_SECONDS = 10
_PUBLISH_SHARE = 0.1


@dataclass
class PredictSummary(RunSummary):
    model_id: str = ""
    absent: int = 0
    """Inputs of earlier runs that are not in the corpus now."""
    pruned: int = 0
    """Those of `absent` whose outputs were deleted."""
    asked_to_prune: bool = field(default=False, repr=False)
    limit: int | None = None
    pictures_replaced: int = 0
    pictures_deleted: int = 0
    """Both count the loose pictures of earlier runs."""
    archives_replaced: int = 0
    archives_deleted: int = 0
    """Both count the output tars and Parquet files of earlier runs."""
    estimate: Estimate | None = None
    """What a dry run found. All else is then empty."""

    def describe(self) -> str:
        if self.estimate:
            return self.estimate.describe()
        text = super().describe()
        for what, replaced, deleted in (
            ("pictures", self.pictures_replaced, self.pictures_deleted),
            ("archives of pictures", self.archives_replaced, self.archives_deleted),
        ):
            if replaced or deleted:
                text += f"\nExisting {what}: {replaced:,} replaced, {deleted:,} deleted."
        if self.limit and self.computed + self.rendered + self.failed >= self.limit:
            text += f"\nThe limit of {self.limit:,} was reached. A run without it does the rest."
        if self.absent:
            fate = "are kept" if self.asked_to_prune else "are kept; --prune deletes them"
            if self.pruned:
                fate = (
                    "were deleted"
                    if self.pruned >= self.absent
                    else f"were deleted for {self.pruned:,}; the rest are another corpus's"
                )
            text += f"\nInputs that have left the corpus: {self.absent:,}. Their outputs {fate}."
        return text


@flow
def predict(
    images: Annotated[Images, in_form(str | list[str])],
    out: Location,
    *,
    model: Location | None = None,
    options: OutputOptions | None = None,
    on_model_change: OnModelChange = "refuse",
    prune: bool = False,
    replace: bool = False,
    corrections: Location | None = None,
    root: Location | None = None,
    image_column: str | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    report: str = "report.html",
    cluster: Compute = HERE,
) -> PredictSummary:
    """Predict the photos that are new, changed or failed, and update the table and the report.

    Args:
        images: A photo, a folder, a glob, a list file, tars or Parquet files; or a list of paths.
        out: The folder or URL to write to.
        model: A shipped model's name, or a model's folder. By default the last run's, or default.
        options: Which pictures to write, and how.
        on_model_change: What to do with results that another model left in the folder.
        prune: Delete the outputs of photos that have left the corpus.
        replace: Let this corpus take the place of another one in the folder.
        corrections: Masks or COCO JSON that take the model's place. By default the last run's.
        root: The folder from which a list's paths start.
        image_column: The column of photos in Parquet files, such as data.image.
        limit: Do only this many photos, spread over the corpus.
        dry_run: Say what a run would do and cost, and write nothing.
        report: The name of the report in the folder.
    """
    started, out, options = time.monotonic(), urls.absolute(out), options or OutputOptions()
    asked = Request(
        Source(),
        "",
        options,
        on_model_change=on_model_change,
        prune=prune,
        replace=replace,
        limit=limit,
        image_column=image_column,
    )
    order = check(images, root, out, model, corrections, asked, report, cluster)
    if dry_run:
        return PredictSummary(model_id=order.method.id, estimate=try_out(order, out, cluster))
    with Lease(out) as lease, ExitStack() as scratch:
        with planning(lease) as last:
            run = _Run(order, lease, scratch, cluster, bool(last and not last.finished))
            ledger = list_inputs(order, run)
            work = plan(ledger, run)
        with reporting(run.status, lease):
            work = predict_pending(work, run)
            publish(work, run)
    return PredictSummary.of(
        work.steps.counts,
        started,
        model_id=order.method.id,
        absent=work.steps.plan.absent,
        pruned=work.steps.plan.pruned,
        asked_to_prune=prune,
        limit=limit,
        **(work.steps.counts.overwritten + work.steps.plan.overwritten),
    )


class _Order(NamedTuple):
    """What was asked for, once it is known to make sense."""

    inputs: Inputs
    reference: str
    method: Model
    request: Request
    report: str
    reported: str | None
    """The fingerprint of the results that the stored report shows."""
    buckets: dict[Bucket, str | None]

    def entries(self) -> Iterator[Entry]:
        """Corrections and the photos beside them are no inputs, though they lie in the corpus."""
        entries = self.inputs.entries(self.method.companion)
        if (masks := self.request.corrections) is None:
            return entries
        left_out = tuple(folders_of(masks, self.inputs.source.root))
        return (entry for entry in entries if not entry.url.startswith(left_out))

    def jobs(self, permit: Permit, made: Plan) -> tuple[PhotosJob, SamplesJob]:
        method = self.method
        job = (
            self.reference,
            method.id,
            method.uses_backbone,
            self.request.options,
            permit,
            self.inputs.source,
            made.examples(),
            method.cost.seconds,
            self.request.image_column,
        )
        return PhotosJob(*job), SamplesJob(*job)


@dataclass
class _Run:
    """What every step needs while the folder is held."""

    order: _Order
    lease: Lease
    scratch: ExitStack
    cluster: Cluster
    last_run_died: bool
    status: RunStatus = field(default_factory=RunStatus)


@dataclass
class _Work:
    steps: Predicting
    publisher: Publisher


@task("check")
def check(
    images: Images,
    root: urls.Location | None,
    out: str,
    model: urls.Location | None,
    corrections: urls.Location | None,
    asked: Request,
    report: str,
    cluster: Cluster,
) -> _Order:
    """Refuse what is wrong before anything is written."""
    if (policy := asked.on_model_change) not in get_args(OnModelChange):
        raise UsageError(f"on_model_change is refuse, keep or redo, not {policy}.")
    if asked.limit is not None and asked.limit < 1:
        raise UsageError("The limit must be at least 1.")
    history = History.read(out)
    reference, masks = model_for(model, history, out), corrections_for(corrections, history, out)
    inputs = Inputs(images, out, cluster.spread, None if root is None else urls.absolute(root))
    method = load_model(reference, "cpu")
    method.check()
    check_options(asked.options, method)
    shipped = reference if reference in SHIPPED else None
    request = dataclasses.replace(
        asked,
        source=inputs.source,
        model=method.id,
        model_reference=FUNCTION if is_function(reference) else reference,
        shipped_name=shipped,
        corrections=masks,
        forgets_corrections=corrections == NONE,
    )
    buckets, reported = stored_buckets(out), sealed_fingerprint(urls.join(out, report))
    return _Order(inputs, reference, method, request, report, reported, buckets)


@task("try out")
def try_out(order: _Order, out: str, cluster: Cluster) -> Estimate:
    """Plan without holding the folder, and measure a few of the pending photos."""
    with scratch_folder() as folder, closing(Database(folder)) as db:
        ledger = Ledger(out, db)
        list_corpus(ledger, order.entries(), order.inputs.source)
        list_outputs(db, out, cluster.spread, tidy=False)
        made = Plan(ledger, None, order.request)
        for note in made.notes:
            say(note)
        return estimate(made, *order.jobs(Permit(out, "", 0), made), order.request.limit, cluster)


@task("list")
def list_inputs(order: _Order, run: _Run) -> Ledger:
    """The ledger, in a new database that also holds the inputs and the outputs that exist."""
    run.scratch.close()
    folder = run.scratch.enter_context(scratch_folder())
    db = run.scratch.enter_context(closing(Database(folder)))
    ledger = Ledger(run.lease.folder, db)
    ledger.repair(run.lease)
    list_corpus(ledger, order.entries(), order.inputs.source)
    list_outputs(db, ledger.out, run.cluster.spread)
    return ledger


@task("plan")
def plan(ledger: Ledger, run: _Run) -> _Work:
    """Set the listing against the ledger."""
    order, status = run.order, run.status
    if is_retry():  # planning changes the database
        ledger = list_inputs(order, run)
    made = Plan(ledger, run.lease, order.request)
    for note in made.notes:
        say(note)
    photos, tars = made.workload[False], made.workload[True]
    status.stage, status.method = "predict", order.method.id
    status.done, status.failed = made.done, made.failed
    status.left, status.tars_left = photos.inputs, tars.inputs
    # A lone photo is not worth a worker, nor are files that failed harmlessly before. But a
    # photo may be what ended the last run.
    untried = bool(photos.untried or tars.untried)
    isolate = run.last_run_died or (untried and not order.inputs.is_lone_photo)
    known = [(True, *failure) for failure in made.untouched_failures(KEPT_FAILURES)]
    counts = Counts(made.done, failed=made.failed, known_failed=made.failed, failures=known)
    return _Work(
        Predicting(made, ledger, run.cluster, status, isolate, counts),
        Publisher(ledger, run.lease, order.buckets, order.method.id, made.done + photos.inputs),
    )


@task("predict")
def predict_pending(work: _Work, run: _Run) -> _Work:
    """Split what is left into Dask tasks. Meanwhile keep `results/` close behind the ledger."""
    order = run.order
    if is_retry():  # the workers have committed a part of the old plan
        work = plan(list_inputs(order, run), run)
    with (
        repeating(lambda: work.steps.ledger.fold(run.lease, only_if_many=True), 1),
        repeating(work.publisher.publish, _PUBLISH_SECONDS, _PUBLISH_SHARE),
    ):
        work.steps.run(*order.jobs(run.lease.permit, work.steps.plan), order.request.limit)
    return work


@task("publish")
def publish(work: _Work, run: _Run) -> None:
    """Bring the table and the report up to date, and tidy the folder."""
    order, out = run.order, run.lease.folder
    db, root = work.steps.ledger.db, order.inputs.source.root
    if (fingerprint := work.publisher.publish()) != order.reported:
        locate = Locator(work.steps.ledger, work.publisher.stored_rows, listed_urls(db, root))
        write_predict_report(out, order.report, fingerprint, locate)
    if (
        fingerprint != order.reported
        or run.last_run_died
        or work.steps.counts.computed
        or work.steps.plan.pruned
    ):
        packing = Packing(db, out)
        megabytes = math.ceil(packing.bytes / 1e6)
        written = list(run.cluster.map(PackJob(run.lease.permit), packing.packs(), megabytes))
        run.lease.confirm()
        packing.remove_spent(written)
        remove_empty_shapes(out)
    work.steps.ledger.compact(run.lease)
    files.remove_tree(pieces_folder(out))
    if run.cluster.lost_workers:
        remove_partials(out)
