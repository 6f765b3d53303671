"""What workers do to score a model on pairs, without writing a map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2

from saliency_core.errors import PictureError
from saliency_core.inputs.photos import Photo
from saliency_core.models.base import Prediction
from saliency_core.reports.score_rows import Row
from saliency_flows.tasks.evaluate import Fetched, Scored, Scorer, Wanted
from saliency_flows.tasks.models import ModelJob


@dataclass(frozen=True)
class ScoreModelJob(ModelJob[list[Wanted], Scored, Fetched, Row]):
    scorer: Scorer
    label: str = "Validating"

    def check(self) -> None:
        super().check()
        self.scorer.check()

    def read(self, shard: list[Wanted]) -> Iterator[Fetched]:
        return self.scorer.read(shard)

    def name(self, item: Fetched) -> str:
        return item.wanted.pair.name

    def photo(self, item: Fetched) -> Photo | None:
        return None if item.unchanged else item.image.decode()

    def companion(self, item: Fetched) -> bytes | None:
        return item.image.companion

    def use(self, item: Fetched, photo: Photo, prediction: Prediction) -> Row:
        mask = item.decode_mask()
        (rows, columns), (height, width) = mask.foreground.shape, prediction.map.shape
        if (rows, columns) != (height, width):
            raise PictureError(
                f"Mask of another size: it is {columns}x{rows}, and the photo is {width}x{height}."
            )
        row = self.scorer.row(item.wanted, cv2.convertScaleAbs(prediction.map, alpha=255), mask)
        return row | {"seconds": prediction.seconds}

    def commit(
        self, shard: list[Wanted], outcomes: Iterable[tuple[Fetched, Row | PictureError | None]]
    ) -> Scored:
        return self.scorer.commit(outcomes)
