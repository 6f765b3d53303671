"""The narrowest numbers that a device computes quickly."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def precision_name(device: str) -> str:
    """What tells this device's features from others, without PyTorch.

    The CPU's own choice has no name, as in format 1.
    """
    if float32_is_asked_for():
        return "float32"
    return "" if device == "cpu" else "float16"


def fast_dtype(device: str) -> "torch.dtype":
    import torch

    if float32_is_asked_for():
        return torch.float32
    if device != "cpu":
        return torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def float32_is_asked_for() -> bool:
    return os.environ.get("SALIENCY_FLOAT32") == "1"
