"""A model that was imported from an ONNX file, and its folder."""

import hashlib
import threading
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field
from scipy.special import expit

from saliency_core.errors import MissingFile, UsageError
from saliency_core.features import sessions
from saliency_core.features.device import gpu_failures, resolve_device, usable_gpus
from saliency_core.io import files, urls
from saliency_core.io.batches import batched
from saliency_core.io.settings import Settings
from saliency_core.models.network import NetworkModel, as_levels, as_maps
from saliency_core.models.shipped import Cost

KIND = "onnx"
_NO_CUDA = "this ONNX Runtime has no CUDA (install onnxruntime-gpu in place of onnxruntime)"
_GPU_PIXELS = 8 << 20
"""In one batch, if the network leaves its size free."""

Colour = tuple[float, float, float]


class Preprocessing(Settings):
    """All that decides a map besides the network. Pixels run from 0 to 1."""

    mean: Colour
    std: Colour
    size: tuple[int, int]
    """Width and height."""
    by_peak: bool = False
    """Whether a photo is first divided by its brightest value."""
    output: str = ""
    logits: bool = False


class Manifest(Settings):
    format_version: int
    kind: Literal["onnx"]
    id: str
    weights_sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    preprocessing: Preprocessing
    seconds: float = Field(gt=0)
    megabytes: int = Field(gt=0)
    """Both as measured for one photo on one core, when it was imported."""

    @property
    def file_name(self) -> str:
        return f"network-{self.weights_sha256[:12]}.onnx"


def model_id(weights_sha256: str, preprocessing: Preprocessing) -> str:
    settings = preprocessing.model_dump_json(exclude_defaults=True)
    return f"imported-{hashlib.sha256((weights_sha256 + settings).encode()).hexdigest()[:12]}"


class Network:
    """An ONNX Runtime session, and how its input wants a batch."""

    def __init__(self, session: Any) -> None:
        self.session = session
        (self._input,) = session.get_inputs()
        shape = [side if isinstance(side, int) and side > 0 else None for side in self._input.shape]
        self._channels_last = shape[1] != 3 and shape[3] == 3
        self.batch_size = shape[0]
        """None where the network leaves it free, and likewise for its sides."""
        self.height, self.width = shape[1:3] if self._channels_last else shape[2:]

    def run(
        self, photos: Sequence[np.ndarray], settings: Preprocessing, outputs: list[str] | None
    ) -> list[np.ndarray]:
        """Some or all outputs for uint8 photos. A fixed batch is filled up with the last one."""
        spare = (self.batch_size or len(photos)) - len(photos)
        batch = np.stack([self._normalised(x, settings) for x in [*photos, *[photos[-1]] * spare]])
        batch = batch.transpose(0, 2, 3, 1) if self._channels_last else batch
        kind = np.float16 if self._input.type == "tensor(float16)" else np.float32
        return self.session.run(outputs, {self._input.name: np.ascontiguousarray(batch, kind)})

    @staticmethod
    def _normalised(photo: np.ndarray, settings: Preprocessing) -> np.ndarray:
        levels = np.arange(256) / (max(1, photo.max()) if settings.by_peak else 255)
        tables = (levels - np.c_[list(settings.mean)]) / np.c_[list(settings.std)]
        return np.stack([x.take(photo[..., n]) for n, x in enumerate(tables.astype(np.float32))])


class ImportedModel(NetworkModel):
    def __init__(self, folder: str, manifest: Manifest, device: str) -> None:
        self.id, self.device, self.size = manifest.id, device, manifest.preprocessing.size
        self.cost = Cost(manifest.seconds, manifest.megabytes)
        self.manifest, self._folder = manifest, folder
        self._network: Network | None = None
        self._opening = threading.Lock()
        if manifest.id != model_id(manifest.weights_sha256, manifest.preprocessing):
            raise self._damaged("model.json does not describe its weights")
        if not files.exists(urls.join(folder, manifest.file_name)):
            raise self._damaged("its weights are missing")
        if device == "cuda" and (problem := self.gpu_problem()):
            raise UsageError(f"The device is cuda, but {problem}.")

    def gpu_problem(self) -> str:
        return "" if sessions.CUDA in sessions.runtime().get_available_providers() else _NO_CUDA

    def deep(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        network, settings, maps = self._opened(), self.manifest.preprocessing, []
        on_gpu = sessions.CUDA in network.session.get_providers()
        free = max(1, _GPU_PIXELS // (settings.size[0] * settings.size[1])) if on_gpu else 1
        for batch in batched(inputs, network.batch_size or free):
            with gpu_failures():
                (output,) = network.run(batch, settings, [settings.output])
            found = as_maps(output.astype(np.float32, copy=False), network.batch_size or len(batch))
            assert found is not None  # importing has seen its shape
            maps += [as_levels(expit(x) if settings.logits else x) for x in found[: len(batch)]]
        return maps

    def _opened(self) -> Network:
        """Only now are the weights read, since a driver never needs them."""
        with self._opening:
            if self._network is None:
                self._network = Network(self._session())
        return self._network

    def _session(self) -> Any:
        try:
            graph = files.read_bytes(urls.join(self._folder, self.manifest.file_name))
        except MissingFile:
            raise self._damaged("its weights are missing") from None
        if hashlib.sha256(graph).hexdigest() != self.manifest.weights_sha256:
            raise self._damaged("its weights do not match their checksum")
        if self.device == "cpu" or self.gpu_problem() or resolve_device(self.device) == "cpu":
            return sessions.open_session(graph)
        session = sessions.open_session(graph, gpu=usable_gpus().indices[0])
        if sessions.CUDA not in session.get_providers():
            raise UsageError(
                "ONNX Runtime cannot start CUDA here. Check that its build fits this CUDA and "
                "cuDNN, or give --device cpu."
            )
        return session

    def _damaged(self, cause: str) -> UsageError:
        return UsageError(f"The model in {urls.display(self._folder)} is damaged: {cause}.")
