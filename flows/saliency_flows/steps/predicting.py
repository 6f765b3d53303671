"""Work through a plan on the cluster. The driver only counts what the workers have committed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from saliency_core.io.status import RunStatus
from saliency_core.ledger.ledger import Ledger
from saliency_core.ledger.planning import LIMITED_TARS, Plan, Share
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Job, Result
from saliency_flows.steps.summary import Pace
from saliency_flows.steps.tar_shards import TarShards
from saliency_flows.tasks.counts import Counts
from saliency_flows.tasks.predict import Finished, PhotosJob
from saliency_flows.tasks.tars import Opened, OpenJob, Predicted, SamplesJob, guessed_samples

_SECONDS_PER_BYTE = 2e-7
_SECONDS_TO_RENDER = 0.02
_BATCHES_A_WORKER = 4

AnyJob = TypeVar("AnyJob", PhotosJob, SamplesJob)


def for_share(job: AnyJob, kept: bool) -> AnyJob:
    """What only renders needs no model, and no GPU."""
    if not kept:
        return job
    return replace(
        job,
        needs_model=False,
        uses_backbone=False,
        seconds_per_unit=_SECONDS_TO_RENDER,
        label="Rendering",
    )


@dataclass
class Predicting:
    plan: Plan
    ledger: Ledger
    cluster: Cluster
    status: RunStatus
    isolate: bool
    counts: Counts = field(default_factory=Counts)

    def run(self, photos: PhotosJob, samples: SamplesJob, limit: int | None) -> None:
        if limit is None:
            for kept in (True, False):
                self._photos(for_share(photos, kept), Share(False, kept))
                self._tars(for_share(samples, kept), Share(True, kept))
            return
        loose, tars = self.plan.workload[False], self.plan.workload[True]
        in_tars = guessed_samples(*tars[:2])
        for_photos = min(loose.inputs, round(limit * loose.inputs / max(1, loose.inputs + in_tars)))
        unused = self._tars(samples, Share(True, False), limit - for_photos)
        self._photos(photos, Share(False, False), for_photos + unused)

    def _photos(self, job: PhotosJob, share: Share, most: int | None = None) -> None:
        total, size, _ = self.plan.shares[share]
        if not total or most == 0:
            return
        job = replace(job, seconds_per_unit=job.seconds_per_unit + size / total * _SECONDS_PER_BYTE)
        if most is not None:
            self.plan.limit_to(share, total := min(total, most))
        shards = self.plan.shards(False, self.cluster.shard_size(job, total), share.kept)
        pace, in_tars = Pace(self.status), guessed_samples(*self.plan.workload[True][:2])
        for finished in self._map(job, shards, total):
            self.status.left -= finished.counts.done + finished.counts.failed
            pace.advance(finished.counts.done, finished.counts.failed, in_tars)
            self._add(finished)

    def _tars(self, job: SamplesJob, share: Share, most: int | None = None) -> int:
        """Returns what is left of `most`.

        A tar's samples are counted once it is opened, and until then guessed from its size.
        """
        total, size, _ = self.plan.shares[share]
        if not total or most == 0:
            return most or 0
        cluster, status, pace = self.cluster, self.status, Pace(self.status)
        unopened = guess = guessed_samples(total, size)
        if most is not None:
            self.plan.limit_to(share, total := min(total, most + LIMITED_TARS))
            unopened = guess = min(guess, most)
        workers = cluster.worker_count(job, round(guess))
        least_batches = -(-_BATCHES_A_WORKER * workers // total) if workers > 1 else 1
        opening = OpenJob(job, cluster.shard_size(job, 10**9), least_batches, most)
        shards = TarShards(self.plan.shards(True, 1, share.kept), total, opening, workers)
        counted: dict[str, Counts] = {}
        samples = guessed = 1e-9
        result: Any
        for result in self._map(job, shards, round(guess)):
            if isinstance(result, Opened):
                shards.opened(result)
                tar, so_far = result.tar, Counts(done=sum(x.succeeded for x in result.pieces))
                so_far.computed = -sum(x.computed for x in result.pieces)
                so_far.rendered = -so_far.done - so_far.computed
                so_far.failed = sum(x.failed for x in result.pieces)
                counted[tar.pending.entry.name] = so_far
                status.left += sum(len(batch.groups) for batch in result.batches)
                status.done, status.failed = (
                    status.done + so_far.done,
                    status.failed + so_far.failed,
                )
                samples, guessed = samples + tar.groups, guessed + tar.weight
                unopened -= tar.weight
            elif isinstance(result, Predicted):
                shards.predicted(result)
                so_far, piece = counted[result.tar], result.piece
                so_far.add(Counts(done=piece.succeeded, failed=piece.failed))
                status.left -= len(piece.groups)
                pace.advance(piece.succeeded, piece.failed, max(0, unopened) * samples / guessed)
            else:
                if result.tar not in counted:
                    shards.opened(None)
                    unopened -= result.weight
                so_far, counts = counted.pop(result.tar, Counts()), result.finished.counts
                # What an earlier run left of this tar was not computed now.
                counts.computed = max(0, counts.computed + so_far.computed)
                counts.rendered = max(0, counts.rendered + so_far.rendered)
                counts.replaced = min(counts.replaced, counts.computed)
                status.done += counts.done - so_far.done
                status.failed += counts.failed - so_far.failed
                status.tars_left -= 1
                self._add(result.finished)
        return shards.allowed or 0

    def _map(self, job: Job[Any, Result], shards: Iterable[Any], total: int) -> Iterator[Result]:
        crashes = self.plan.known_crashes
        isolate = self.isolate or crashes > 0
        return self.cluster.map(job, shards, total, isolate=isolate, known_crashes=crashes)

    def _add(self, finished: Finished) -> None:
        self.ledger.add(finished.commit)
        self.counts.add(finished.counts)
        self.counts.shortened()
