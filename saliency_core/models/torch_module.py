"""A user's own PyTorch module as a model."""

import hashlib
import inspect
import threading
from collections.abc import Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from saliency_core.errors import DeviceLost, PictureError, UsageError
from saliency_core.features.device import gpu_failures, torch_device
from saliency_core.features.runtime import in_batches
from saliency_core.features.torch_runtime import TorchRuntime
from saliency_core.io.urls import describe
from saliency_core.models.network import NetworkModel, as_levels, as_maps, trial_photo
from saliency_core.models.shipped import UNKNOWN_COST, Cost


class ModuleModel(NetworkModel):
    """`reference` is `package.module:function`. Making one imports and calls that function."""

    def __init__(self, reference: str, device: str) -> None:
        self.device, self._reference, self._module = device, reference, _built(reference).eval()
        self.size = _input_size(self._module, reference)
        weights = {**self._module.state_dict(), **dict(self._module.named_buffers())}
        tensors = {name: x for name, x in weights.items() if isinstance(x, Tensor)}
        self.id = f"module-{_digest(self._module, tensors, reference)}"
        megabytes = sum(x.nbytes for x in tensors.values()) >> 20
        self.cost = Cost(UNKNOWN_COST.seconds, UNKNOWN_COST.megabytes + 2 * megabytes)
        floats = (x.dtype for x in tensors.values() if x.is_floating_point())
        self._dtype = next(floats, torch.float32)
        self._runtime: TorchRuntime | None = None
        self._moving = threading.Lock()

    def check(self) -> None:
        try:
            self.deep([self.prepare(trial_photo()[::2, ::2]).for_device])
        except DeviceLost:
            raise
        except Exception as error:  # it is the user's code
            cause = describe(error) if isinstance(error, PictureError) else _named(error)
            raise UsageError(
                f"The module from {self._reference} cannot be used. It must take N×3×H×W in 0-1, "
                f"and give N×1×H×W in 0-1. {cause}."
            ) from None

    def deep(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        runtime, maps = self._on_device(), dict[int, np.ndarray]()
        for shape in {photo.shape for photo in inputs}:
            alike = {n: photo for n, photo in enumerate(inputs) if photo.shape == shape}
            found = in_batches(runtime, runtime.batch_size, self._run, [*alike.values()])
            maps.update(zip(alike, found, strict=True))
        return [maps[number] for number in range(len(inputs))]

    def _run(self, photos: Sequence[np.ndarray]) -> list[np.ndarray]:
        runtime = self._on_device()
        batch = runtime.send(np.stack(photos)).permute(0, 3, 1, 2).contiguous()
        output = self._module(batch.to(self._dtype) / 255)
        if not isinstance(output, Tensor):
            raise PictureError(f"No map: the module gave a {type(output).__name__}, not a tensor.")
        if (maps := as_maps(runtime.fetch(output.float()), len(photos))) is None:
            raise PictureError(f"No map: the module's output has the shape {list(output.shape)}.")
        return [as_levels(each) for each in maps]

    def _on_device(self) -> TorchRuntime:
        with self._moving, gpu_failures():
            if self._runtime is None:
                self._module.to(device := torch_device(self.device))
                self._runtime = TorchRuntime(device)
        return self._runtime


def _built(reference: str) -> nn.Module:
    try:
        found = resolve_name(reference)()
    except Exception as error:
        raise UsageError(f"Cannot get a model from {reference}. {_named(error)}.") from None
    if not isinstance(found, nn.Module):
        raise UsageError(f"{reference} must return a torch.nn.Module, not {type(found).__name__}.")
    return found


def _input_size(module: nn.Module, reference: str) -> tuple[int, int] | None:
    match size := getattr(module, "input_size", None):
        case None:
            return None
        case int(side) if side > 1:
            return side, side
        case (int(height), int(width)) if min(height, width) > 1:
            return width, height
    raise UsageError(
        f"The input_size of {reference} must be a side, or a height and a width, not {size!r}."
    )


def _digest(module: nn.Module, tensors: dict[str, Tensor], reference: str) -> str:
    """Of the weights, the size and the code that the user's own package gives the module."""
    package = reference.partition(":")[0].partition(".")[0]
    own = {type(x) for x in module.modules() if type(x).__module__.partition(".")[0] == package}
    parts = [reference, str(getattr(module, "input_size", None))]
    parts += sorted(map(_source, [resolve_name(reference), *own]))
    digest = hashlib.sha256("\n".join(parts).encode())
    for name, tensor in sorted(tensors.items()):
        plain = tensor.dequantize() if tensor.is_quantized else tensor
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(plain.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:12]


def _source(code: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(code)
    return ""


def _named(error: Exception) -> str:
    return f"{type(error).__name__}: {describe(error)[:300]}"
