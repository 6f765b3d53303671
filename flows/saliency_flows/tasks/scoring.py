"""What workers do to score a model on pairs, without writing a map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2

from saliency_core.errors import PictureError
from saliency_core.inputs.content import Content, read_photos, reading
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.masks import decode_labelled
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import Pair
from saliency_core.inputs.photos import Photo
from saliency_core.metrics.photo import PhotoScores, score_photo
from saliency_core.metrics.totals import Totals
from saliency_core.models.base import Prediction
from saliency_flows.tasks.models import ModelJob


class Fetched(NamedTuple):
    pair: Pair
    content: Content


@dataclass(frozen=True)
class ScoreModelJob(ModelJob[list[Pair], Totals, Fetched, PhotoScores]):
    example: Entry

    label = "Validating"

    def check(self) -> None:
        super().check()
        read_picture(self.example.url)

    def read(self, shard: list[Pair]) -> Iterator[Fetched]:
        return map(Fetched, shard, read_photos([pair.image for pair in shard]))

    def name(self, item: Fetched) -> str:
        return item.pair.name

    def photo(self, item: Fetched) -> Photo:
        return item.content.decode()

    def companion(self, item: Fetched) -> bytes | None:
        return item.content.companion

    def use(self, item: Fetched, photo: Photo, prediction: Prediction) -> PhotoScores:
        with reading(item.pair.mask):
            mask = decode_labelled(read_picture(item.pair.mask.url), item.pair.labels)
        if mask.foreground.shape != prediction.map.shape:
            raise PictureError("Mask of another size.")
        return score_photo(
            cv2.convertScaleAbs(prediction.map, alpha=255), mask.foreground, mask.ignored
        )

    def commit(
        self,
        shard: list[Pair],
        outcomes: Iterable[tuple[Fetched, PhotoScores | PictureError | None]],
    ) -> Totals:
        scores = [(pair.name, out) for (pair, _), out in outcomes if isinstance(out, PhotoScores)]
        return Totals.of(scores)
