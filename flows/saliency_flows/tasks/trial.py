"""What a few pending photos cost, for `--dry-run`. Nothing is written."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from saliency_core.errors import PictureError
from saliency_core.ledger.records import Shard
from saliency_flows.cluster.jobs import Job, Work
from saliency_flows.tasks.predict import Made, PhotosJob
from saliency_flows.tasks.tars import SamplesJob, TarBatch, release, spread_sample

TRIED_PHOTOS = 12


class Trial(NamedTuple):
    photos: int = 0
    seconds: float = 0
    """Of one core."""
    pictures: int = 0
    predictions: int = 0
    """Bytes, like `pictures`."""
    rendered: int = 0
    """The photos that needed no model."""
    photos_a_byte: float = 0
    """Of archives."""


@dataclass(frozen=True)
class TrialJob(Job[Shard, Trial]):
    job: PhotosJob | SamplesJob

    label = "Measuring"
    unit = "%"

    def units(self, shard: Shard, result: Trial) -> float:
        return 1

    def run(self, shard: Shard, work: Work) -> Trial:
        if isinstance(self.job, PhotosJob):
            return self._measure(self.job.read(shard), work)
        (pending,) = self.job.pending(shard)
        with suppress(PictureError):
            tar, chosen = self.job.open(pending, "")
            batch = TarBatch(tar, 0, spread_sample(chosen, TRIED_PHOTOS))
            trial = self._measure(self.job.read(batch), work)
            release(tar.digest)
            if pending.reusable and tar.digest == pending.record.digest:
                trial = Trial(trial.photos)
            return trial._replace(photos_a_byte=len(chosen) / max(1, pending.entry.size))
        return Trial()

    def _measure(self, items: Iterator[Any], work: Work) -> Trial:
        job: Any = self.job
        photos = pictures = predictions = rendered = 0
        seconds, is_warm = 0.0, False
        for item in items:
            photos += 1
            # The first photo also loads the code and the model.
            is_warm = is_warm or isinstance(job.outcome(item, work), Made)
            start = time.process_time()
            made = job.outcome(item, work)
            seconds += time.process_time() - start
            if isinstance(made, Made):
                pictures += sum(map(len, made.files.values()))
                predictions += len(made.prediction)
                rendered += not made.computed
        return Trial(photos, seconds, pictures, predictions, rendered)
