"""The narrowest numbers that a device computes quickly."""

import os

import torch

from saliency_core.recipes.recipe import BackboneSettings

# The only backbone whose accuracy in int8 has been measured.
_INT8_BACKBONE = "vit_small_patch14_dinov2.lvd142m"


def uses_int8(backbone: BackboneSettings, device: str) -> bool:
    return device == "cpu" and backbone.name == _INT8_BACKBONE and not _float32_is_asked_for()


def fast_dtype(device: str) -> torch.dtype:
    if _float32_is_asked_for():
        return torch.float32
    if device == "cuda":
        return torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _float32_is_asked_for() -> bool:
    return os.environ.get("SALIENCY_FLOAT32") == "1"
