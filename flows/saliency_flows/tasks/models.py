"""What every job that runs a model has in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from saliency_core.errors import SaliencyError
from saliency_core.inputs.photos import Photo
from saliency_core.io import urls
from saliency_core.models.base import Model, Prediction
from saliency_core.models.loading import load_model
from saliency_flows.cluster.jobs import Job, Result, Shard


@lru_cache(maxsize=2)
def _model(reference: str, model_id: str, device: str) -> Model:
    # The id is part of the key: a worker may outlive the model that was at this path.
    model = load_model(reference, device)
    if model.id != model_id:
        raise SaliencyError(f"The model at {urls.display(reference)} changed during the run.")
    return model


@dataclass(frozen=True)
class ModelJob(Job[Shard, Result]):
    reference: str
    model_id: str

    def check(self) -> None:
        self._model()

    def check_deep(self) -> None:
        if self.uses_backbone:
            from saliency_core.features.weights import locate_weights

            locate_weights(self._model().recipe.backbone)  # type: ignore[attr-defined]

    def deep(self, inputs: Sequence[Any], device: str) -> list[Any]:
        return self._model(device).deep(inputs)

    def _model(self, device: str = "cpu") -> Model:
        return _model(self.reference, self.model_id, device)

    def _prepare(self, photo: Photo) -> tuple[Any, Any]:
        prepared = self._model().prepare(photo.pixels, photo.ucm2)
        return (photo, prepared.for_finish), prepared.for_device

    def _finish(self, kept: Any, deep: Any) -> tuple[Photo, Prediction]:
        photo, for_finish = kept
        return photo, self._model().finish(photo.pixels, for_finish, deep)
