"""The narrowest floats that a device computes quickly."""

import os

import torch


def fast_dtype(device: str) -> torch.dtype:
    if os.environ.get("SALIENCY_FLOAT32") == "1":
        return torch.float32
    if device == "cuda":
        return torch.float16
    # Without these instructions bfloat16 is emulated, and slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
