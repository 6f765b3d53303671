"""What a plan would take, from a few of its photos."""

from dataclasses import dataclass
from datetime import timedelta

from rich.filesize import decimal

from saliency_core.ledger.planning import Plan
from saliency_flows.cluster.handle import Cluster
from saliency_flows.steps.predicting import for_share
from saliency_flows.tasks.predict import PhotosJob
from saliency_flows.tasks.tars import SamplesJob, guessed_samples
from saliency_flows.tasks.trial import TRIED_PHOTOS, TrialJob


@dataclass
class Estimate:
    """Photos in archives are counted from the size of the one that was opened."""

    with_model: float = 0
    without_model: float = 0
    is_exact: bool = True
    """Whether those two are counted, and not estimated."""
    done: int = 0
    absent: int = 0
    pruned: int = 0
    tried: int = 0
    core_seconds: float = 0
    picture_bytes: float = 0
    prediction_bytes: float = 0
    workers: int = 1

    def describe(self) -> str:
        about = "" if self.is_exact else "about "
        lines = [
            f"A run would compute {about}{self.with_model:,.0f} photos, and make "
            f"{about}{self.without_model:,.0f} without the model. {self.done:,} are already done."
        ]
        if self.tried:
            seconds = self.core_seconds
            lines += [
                f"Time: about {_duration(seconds)} of one CPU core, or "
                f"{_duration(seconds / self.workers)} on {self.workers:,} worker(s), "
                "plus starting, reading and writing.",
                f"Space: about {decimal(round(self.picture_bytes))} of pictures, and "
                f"{decimal(round(self.prediction_bytes))} of kept predictions.",
                f"Measured here, on {self.tried:,} of the photos.",
            ]
        if self.absent:
            lines.append(
                f"Inputs that have left the corpus: {self.absent:,}. "
                f"The outputs of {self.pruned:,} would be deleted."
            )
        return "\n".join([*lines, "Nothing was written."])


def estimate(
    plan: Plan, photos: PhotosJob, samples: SamplesJob, limit: int | None, cluster: Cluster
) -> Estimate:
    found = Estimate(done=plan.done, absent=plan.absent, pruned=plan.pruned)
    measured = []
    with Cluster(workers=1, device="cpu") as here:  # one thread, and a crash ends only that
        for share, (inputs, size, _) in plan.shares.items():
            if not inputs:
                continue
            most = 1 if share.tars else TRIED_PHOTOS
            plan.limit_to(share, most)
            job = for_share(samples, share.kept) if share.tars else for_share(photos, share.kept)
            job.get_ready("cpu")
            (trial,) = here.map(TrialJob(job), plan.shards(share.tars, most, share.kept), 1)
            in_tars = trial.photos_a_byte * size or guessed_samples(inputs, size)
            measured.append((share, in_tars if share.tars else inputs, trial))
    total = sum(count for _, count, _ in measured)
    for share, count, trial in measured:
        count *= min(1, (limit or total) / total)
        # The plan does not know of every photo that needs no model, such as a corrected one.
        without = 1 if share.kept else trial.rendered / max(1, trial.photos)
        found.with_model += count * (1 - without)
        found.without_model += count * without
        found.is_exact &= not share.tars and without in (0, 1)
        found.tried += trial.photos
        found.core_seconds += (scale := count / max(1, trial.photos)) * trial.seconds
        found.picture_bytes += scale * trial.pictures
        found.prediction_bytes += scale * trial.predictions
    if measured:
        found.workers = cluster.worker_count(photos, max(1, round(min(limit or total, total))))
    return found


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
