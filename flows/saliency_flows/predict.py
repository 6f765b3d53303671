"""Bring an output folder up to date with a corpus."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike

from saliency_core.errors import UsageError
from saliency_core.inputs.sources import Entry, list_inputs, with_ucm2
from saliency_core.io import files, urls
from saliency_core.io.batches import batched
from saliency_core.io.lease import Lease
from saliency_core.ledger.planning import OnModelChange, Plan
from saliency_core.ledger.progress import was_interrupted
from saliency_core.ledger.publishing import check_replaceable, publish
from saliency_core.models.base import Model
from saliency_core.models.loading import load_model, resolve_model
from saliency_core.rendering.options import OutputOptions
from saliency_flows.cluster.blame import CRASH
from saliency_flows.cluster.handle import Cluster
from saliency_flows.steps.summary import RunSummary, Tally
from saliency_flows.tasks.predict import Finished, PhotoJob, Shard, TarJob

# Rough costs on one core. They size shards, and say whether a cluster is worth starting.
_SECONDS_WITH_BACKBONE = 0.25
_SECONDS_WITHOUT_BACKBONE = 0.03
_SECONDS_PER_BYTE = 2e-7
_BYTES_PER_SAMPLE = 20_000


@dataclass
class PredictSummary(RunSummary):
    model_id: str = ""
    absent: int = 0
    """Inputs of earlier runs that are not in the corpus now."""
    pruned: bool = False

    def describe(self) -> str:
        text = super().describe()
        if self.absent:
            fate = "were deleted" if self.pruned else "are kept; --prune deletes them"
            text += f"\nInputs that have left the corpus: {self.absent:,}. Their outputs {fate}."
        return text


def predict(
    images: urls.Location | Iterable[Entry],
    out: urls.Location,
    *,
    cluster: Cluster,
    model: urls.Location = "default",
    options: OutputOptions | None = None,
    on_model_change: str = OnModelChange.refuse,
    prune: bool = False,
    report: str = "report.html",
) -> PredictSummary:
    """Predict the photos that are new, changed or failed, and rewrite the table and the report."""
    tally = Tally()
    out, options = urls.absolute(out), options or OutputOptions()
    if on_model_change not in list(OnModelChange):
        raise UsageError(f"on_model_change is refuse, keep or redo, not {on_model_change}.")
    reference = resolve_model(model)
    if options.min_confidence and reference == "hs":
        raise UsageError("hs gives no confidence, so --min-confidence needs a trained model.")
    entries = iter(list_inputs(images, out) if isinstance(images, str | PathLike) else images)
    first = list(islice(entries, 2))
    if not first:
        raise UsageError("There are no photos to predict.")
    method = load_model(reference, "cpu")
    if method.reads_ucm2:
        first, entries = [with_ucm2(entry) for entry in first], map(with_ucm2, entries)
    check_replaceable(out, report)

    with Lease(out) as lease:
        plan = Plan(
            chain(first, entries),
            lease,
            model=method.id,
            options=options,
            on_model_change=OnModelChange(on_model_change),
            prune=prune,
        )
        # A lone photo is not worth a worker, nor are files that failed harmlessly before.
        lone = len(first) == 1 and not first[0].is_tar
        isolate = was_interrupted(out) or bool(plan.untried and not lone)
        plan.progress.save(lease)
        for finished in _work(plan, reference, method, options, lease, cluster, isolate):
            _commit(plan, finished, tally)
            plan.progress.save(lease)
        plan.tidy()
        lease.confirm()
        publish(plan, report)
        plan.progress.finished = True
        plan.progress.save(lease)
    return PredictSummary(
        **tally.fields(plan.progress), model_id=method.id, absent=plan.absent, pruned=prune
    )


def _work(
    plan: Plan,
    reference: str,
    method: Model,
    options: OutputOptions,
    lease: Lease,
    cluster: Cluster,
    isolate: bool,
) -> Iterator[Finished]:
    photos, tars = plan.progress.left, plan.progress.tars_left
    crashes = plan.known_causes[CRASH.partition(":")[0]]
    per_photo = _SECONDS_WITH_BACKBONE if method.uses_backbone else _SECONDS_WITHOUT_BACKBONE
    for is_tar, kind, total in (False, PhotoJob, photos), (True, TarJob, tars):
        if not total:
            continue
        size = plan.pending_bytes[is_tar] / total
        seconds = per_photo * (1 + is_tar * size / _BYTES_PER_SAMPLE) + size * _SECONDS_PER_BYTE
        example = next((task.entry for task in plan.tasks(is_tar) if task.entry.stamp), None)
        job = kind(
            reference, method.id, options, lease.permit, example, method.uses_backbone, seconds
        )
        batches = batched(plan.tasks(is_tar), 1 if is_tar else cluster.shard_size(job, total))
        numbered = enumerate(batches, start=photos if is_tar else 0)
        shards = (Shard(*each) for each in numbered)
        yield from cluster.run(
            job, shards, total, isolate=isolate or crashes > 0, known_crashes=crashes
        )


def _commit(plan: Plan, finished: Finished, tally: Tally) -> None:
    tally.computed += finished.computed
    for name, record in finished.records.items():
        if failures := record.failures(name):
            earlier = plan.record(name)
            known = dict(earlier.failures(name)) if earlier else {}
            for failed, cause in failures:
                tally.fail(failed, cause, known=failed in known)
    plan.commit(finished.records)
    for claim in finished.claims:
        files.remove(claim)
