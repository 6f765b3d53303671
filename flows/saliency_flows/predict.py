"""Bring an output folder up to date with a corpus: list, plan, predict, publish."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from typing import cast, get_args

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Entry, with_companion
from saliency_core.inputs.sources import find_corpus
from saliency_core.io import files, urls
from saliency_core.io.lease import Lease
from saliency_core.io.status import RunStatus, planning, repeating, reporting
from saliency_core.ledger.database import Database
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.listings import list_corpus, list_outputs, remove_partials
from saliency_core.ledger.origins import Source
from saliency_core.ledger.pieces import pieces_folder
from saliency_core.ledger.planning import OnModelChange, Plan, Request
from saliency_core.ledger.publishing import Publisher, sealed_fingerprint, stored_buckets
from saliency_core.models.loading import SHIPPED, load_model, resolve_model
from saliency_core.rendering.options import OutputOptions
from saliency_core.reports.predict_report import write_predict_report
from saliency_flows.cluster.children import scratch_folder
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.steps.predicting import Predicting
from saliency_flows.steps.summary import RunSummary
from saliency_flows.tasks.counts import KEPT_FAILURES, Counts
from saliency_flows.tasks.predict import PhotosJob
from saliency_flows.tasks.tars import SamplesJob

# Rough costs on one core. They size shards, and say whether a cluster is worth starting.
_SECONDS_WITH_BACKBONE = 0.25
_SECONDS_WITHOUT_BACKBONE = 0.03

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

    def describe(self) -> str:
        text = super().describe()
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


def predict(
    images: urls.Location | Iterable[Entry],
    out: urls.Location,
    *,
    cluster: Cluster,
    model: urls.Location = "default",
    options: OutputOptions | None = None,
    on_model_change: str = "refuse",
    prune: bool = False,
    replace: bool = False,
    report: str = "report.html",
) -> PredictSummary:
    """Predict the photos that are new, changed or failed, and update the table and the report."""
    started, out, options = time.monotonic(), urls.absolute(out), options or OutputOptions()
    if on_model_change not in get_args(OnModelChange):
        raise UsageError(f"on_model_change is refuse, keep or redo, not {on_model_change}.")
    reference = resolve_model(model)
    if options.min_confidence and reference == "hs":
        raise UsageError("hs gives no confidence, so --min-confidence needs a trained model.")
    source, entries = _corpus(images, out, cluster)
    if not (first := list(islice(entries, 2))):
        raise UsageError("There are no photos to predict.")
    method = load_model(reference, "cpu")
    entries = chain(first, entries)
    if method.companion:
        entries = (with_companion(entry, method.companion) for entry in entries)
    shipped = reference if reference in SHIPPED else None
    policy = cast(OnModelChange, on_model_change)
    request = Request(source, method.id, options, shipped, policy, prune, replace)
    buckets, reported = stored_buckets(out), sealed_fingerprint(urls.join(out, report))

    with Lease(out) as lease, scratch_folder() as scratch, closing(Database(scratch)) as db:
        with planning(lease) as last:
            ledger = Ledger(out, db)
            ledger.repair(lease)
            list_corpus(ledger, entries, source)
            list_outputs(db, out, cluster.spread)
            plan = Plan(ledger, lease, request)
        for note in plan.notes:
            say(note)

        photos, tars = plan.workload[False], plan.workload[True]
        status = RunStatus("predict", method.id, plan.done, plan.failed, photos.inputs, tars.inputs)
        # A lone photo is not worth a worker, nor are files that failed harmlessly before. But a
        # photo may be what ended the last run.
        lone = len(first) == 1 and not first[0].is_tar
        isolate = bool(last and not last.finished) or bool(
            (photos.untried or tars.untried) and not lone
        )
        known = [(True, *failure) for failure in plan.untouched_failures(KEPT_FAILURES)]
        counts = Counts(plan.done, failed=plan.failed, known_failed=plan.failed, failures=known)
        work = Predicting(plan, ledger, cluster, status, isolate, counts)
        seconds = _SECONDS_WITH_BACKBONE if method.uses_backbone else _SECONDS_WITHOUT_BACKBONE
        job = (
            reference,
            method.id,
            method.uses_backbone,
            options,
            lease.permit,
            source,
            plan.example(),
            seconds,
        )
        publisher = Publisher(ledger, lease, buckets, method.id, plan.done + photos.inputs)

        with reporting(status, lease):
            with _publishing(publisher, ledger, lease):
                work.photos(PhotosJob(*job))
                work.tars(SamplesJob(*job))
            if (fingerprint := publisher.publish()) != reported:
                write_predict_report(out, report, fingerprint, publisher.locator(source.root))
            ledger.compact(lease)
            files.remove_tree(pieces_folder(out))
            if cluster.lost_workers:
                remove_partials(out)
    return PredictSummary.of(
        counts,
        started,
        model_id=method.id,
        absent=plan.absent,
        pruned=plan.pruned,
        asked_to_prune=prune,
    )


def _corpus(
    images: urls.Location | Iterable[Entry], out: str, cluster: Cluster
) -> tuple[Source, Iterator[Entry]]:
    if not isinstance(images, str | PathLike):
        return Source(), iter(images)
    corpus = find_corpus(images, out)
    return Source.of(corpus), corpus.entries(out, cluster.spread)


@contextmanager
def _publishing(publisher: Publisher, ledger: Ledger, lease: Lease) -> Iterator[None]:
    """Keep the ledger in few files, and `results/` close behind it, while the workers work."""
    with (
        repeating(lambda: ledger.fold(lease, only_if_many=True), 1),
        repeating(publisher.publish, _PUBLISH_SECONDS, _PUBLISH_SHARE),
    ):
        yield
