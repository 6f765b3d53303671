"""Score a model on pairs, on the workers, without writing a map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2

from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.content import read_photos, reading
from saliency_core.inputs.masks import decode_labelled
from saliency_core.inputs.pairs import Pair, pairs_with_ucm2
from saliency_core.inputs.sources import Entry
from saliency_core.io import files, urls
from saliency_core.io.batches import batched
from saliency_core.metrics.photo import PhotoScores, score_photo
from saliency_core.metrics.totals import Totals
from saliency_core.models.loading import load_model, resolve_model
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Work
from saliency_flows.tasks.models import ModelJob


def score_model(
    model: urls.Location, pairs: Sequence[Pair], *, cluster: Cluster
) -> dict[str, float]:
    """The model's figures. Pairs that cannot be used are left out, the same ones for any model."""
    reference = resolve_model(model)
    method = load_model(reference, "cpu")
    if method.reads_ucm2:
        pairs = pairs_with_ucm2(pairs)
    job = _Scoring(reference, method.id, pairs[0].image, method.uses_backbone)
    shards = batched(pairs, cluster.shard_size(job, len(pairs)))
    totals = sum(cluster.run(job, shards, len(pairs)), Totals.of([], resamples=0))
    if not totals.count():
        raise UsageError("No pair of the validation set can be read.")
    return totals.figures()


@dataclass(frozen=True)
class _Scoring(ModelJob[Sequence[Pair], Totals]):
    example: Entry
    uses_backbone: bool

    label = "Validating"

    def run(self, shard: Sequence[Pair], work: Work) -> Totals:
        outcomes = work.steps(
            zip(shard, read_photos([pair.image for pair in shard]), strict=True),
            lambda item: item[0].name,
            lambda item: self._prepare(item[1].decode()),
            lambda item, kept, deep: self._score(item[0], kept, deep),
        )
        scores = [(pair.name, out) for (pair, _), out in outcomes if isinstance(out, PhotoScores)]
        return Totals.of(scores, resamples=0)

    def check(self) -> None:
        super().check()
        files.read_bytes(self.example.url)

    def _score(self, pair: Pair, kept: Any, deep: Any) -> PhotoScores:
        saliency = self._finish(kept, deep)[1].map
        with reading(pair.mask):
            mask = decode_labelled(files.read_bytes(pair.mask.url), pair.labels)
        if mask.foreground.shape != saliency.shape:
            raise PictureError("Mask of another size.")
        return score_photo(cv2.convertScaleAbs(saliency, alpha=255), mask.foreground, mask.ignored)
