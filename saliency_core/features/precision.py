"""The narrowest numbers that a device computes quickly."""

import os
from typing import TYPE_CHECKING

from saliency_core.recipes.recipe import BackboneSettings

if TYPE_CHECKING:
    import torch

# The only backbone whose accuracy in int8 has been measured.
_INT8_BACKBONE = "vit_small_patch14_dinov2.lvd142m"


def uses_int8(backbone: BackboneSettings, device: str) -> bool:
    return device == "cpu" and backbone.name == _INT8_BACKBONE and not _float32_is_asked_for()


def precision_name(device: str) -> str:
    """What tells this device's features from others, without PyTorch.

    The CPU's own choice has no name, as in format 1.
    """
    if _float32_is_asked_for():
        return "float32"
    return "" if device == "cpu" else "float16"


def fast_dtype(device: str) -> "torch.dtype":
    import torch

    if _float32_is_asked_for():
        return torch.float32
    if device != "cpu":
        return torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _float32_is_asked_for() -> bool:
    return os.environ.get("SALIENCY_FLOAT32") == "1"
