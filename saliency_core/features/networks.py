"""Pretrained networks, built and filled with their weights."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from saliency_core.errors import UsageError
from saliency_core.features.weights import locate_weights
from saliency_core.recipes.recipe import BackboneSettings

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def read_weights(settings: BackboneSettings) -> dict[str, Tensor]:
    path = locate_weights(settings)
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each format has errors of its own.
        raise _unfit(settings, path, error) from error


def build_classifier(settings: BackboneSettings) -> Any:
    """Any timm model, or torchvision's AlexNet."""
    if settings.name != "alexnet":
        return _timm_model(settings)
    from torchvision.models import alexnet

    network = alexnet()
    try:
        network.load_state_dict(read_weights(settings))
    except (RuntimeError, TypeError) as error:
        raise _unfit(settings, locate_weights(settings), error) from error
    return network.eval()


def build_stages(settings: BackboneSettings) -> Any:
    """A timm model that returns the output of each of its stages or blocks."""
    if settings.file:
        _timm_model(settings)  # Only a whole model checks that the file has all of its weights.
    stages = _timm_model(settings, features_only=True)
    every_stage = tuple(range(len(stages.feature_info.info)))
    if len(stages.feature_info.out_indices) == len(every_stage):
        return stages
    return _timm_model(settings, features_only=True, out_indices=every_stage)


def _timm_model(settings: BackboneSettings, **options: Any) -> Any:
    import timm

    path = locate_weights(settings)
    try:
        config = timm.get_pretrained_cfg(settings.name, allow_unregistered=False)
        if config and config.fixed_input_size:
            options["img_size"] = settings.size
        overlay = {"file": str(path)}
        network = timm.create_model(
            settings.name, pretrained=True, pretrained_cfg_overlay=overlay, **options
        )
    except Exception as error:  # Each architecture and format has errors of its own.
        raise _unfit(settings, path, error) from error
    return network.eval()


def normalise(photos: Tensor, statistics: dict, dtype: torch.dtype) -> Tensor:
    """From (N, H, W, 3) bytes to what a network expects, with the channels still last in memory."""
    mean, std = (
        torch.tensor(statistics[key]).to(photos.device, non_blocking=True)[:, None, None] * 255
        for key in ("mean", "std")
    )
    return ((photos.permute(0, 3, 1, 2).float() - mean) / std).to(dtype)


def _unfit(settings: BackboneSettings, path: Path, error: Exception) -> UsageError:
    cause = str(error).partition("\n")[0][:200] or type(error).__name__
    return UsageError(f"Cannot load {settings.name} from {path}: {cause}")
