"""What every job that runs a model has in common."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.photos import Photo
from saliency_core.models.base import Model, Prediction
from saliency_core.models.loading import cached_model
from saliency_flows.cluster.jobs import FirstStep, Item, Outcome, PhotoJob, Result, Shard

if TYPE_CHECKING:
    from saliency_core.models.harf import Harf

_BYTES_A_TREE = 3 << 20
_NO_STEP = ...
"""In place of what is for the device. It is still itself on another worker."""


class Kept(NamedTuple):
    photo: Photo
    for_finish: object
    seconds: float = 0


@dataclass(frozen=True)
class ModelJob(PhotoJob[Shard, Result, Item, Kept, Outcome]):
    reference: str
    model_id: str
    uses_backbone: bool = field()

    @abstractmethod
    def photo(self, item: Item) -> Photo | None:
        """None for an item that needs no more work."""

    def companion(self, item: Item) -> bytes | None:
        return None

    def known(self, item: Item, photo: Photo) -> Prediction | None:
        """A prediction that needs no model."""
        return None

    @abstractmethod
    def use(self, item: Item, photo: Photo, prediction: Prediction) -> Outcome: ...

    def segment(self, item: Item) -> FirstStep[Kept] | None:
        if (photo := self.photo(item)) is None:
            return None
        if prediction := self.known(item, photo):
            return FirstStep(Kept(photo, prediction), _NO_STEP, photo.pixels.nbytes + _BYTES_A_TREE)
        model, started = self._model(), time.perf_counter()
        prepared = model.prepare(photo.pixels, self.companion(item))
        kept = Kept(photo, prepared.for_finish, time.perf_counter() - started)
        return FirstStep(kept, prepared.for_device, photo.pixels.nbytes + _BYTES_A_TREE)

    def backbone(self, inputs: Sequence[Any], device: str) -> list[Any]:
        asked = [each for each in inputs if each is not _NO_STEP]
        started = time.perf_counter()
        found = iter(self._model(device).deep(asked) if asked else ())
        seconds = (time.perf_counter() - started) / max(1, len(asked))
        return [None if each is _NO_STEP else (next(found), seconds) for each in inputs]

    def finish(self, item: Item, kept: Kept, deep: Any) -> Outcome:
        photo, found, seconds = kept
        if not isinstance(found, Prediction):
            started, (features, on_device) = time.perf_counter(), deep
            found = self._model().finish(photo.pixels, found, features)
            found = replace(found, seconds=seconds + on_device + time.perf_counter() - started)
        return self.use(item, photo, found)

    def check(self) -> None:
        self._model()

    def check_deep(self) -> None:
        if model := self._harf():
            from saliency_flows.tasks.first_run import require_network

            require_network(model.recipe.backbone, model.graph_orders())

    def get_ready(self, device: str) -> None:
        if self.uses_backbone and (model := self._harf()):
            from saliency_flows.tasks.first_run import get_ready

            rehearse = partial(model.rehearse, trial_picture())
            get_ready(model.recipe.backbone, model.graph_orders(), device, rehearse)

    def gpu_problem(self) -> str:
        return self._model().gpu_problem()

    @property
    def worker_megabytes(self) -> int:
        return self._model().cost.megabytes

    def warm_up(self, device: str) -> None:
        with suppress(PictureError):
            self._model(device).predict(trial_picture())

    def _harf(self) -> "Harf | None":
        """The model, if it is one whose backbone is downloaded and converted."""
        if not self.uses_backbone:
            return None
        from saliency_core.models.harf import Harf

        return model if isinstance(model := self._model(), Harf) else None

    def _model(self, device: str = "cpu") -> Model:
        return cached_model(self.reference, self.model_id, device)


def trial_picture() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
