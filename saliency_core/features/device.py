"""Which device runs the backbone."""

from saliency_core.errors import UsageError


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def resolve_device(device: str) -> str:
    """Turn `auto`, `cpu` or `cuda` into the device that this machine will use."""
    if device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"The device must be auto, cpu or cuda, not {device}.")
    if device != "cpu" and gpu_count():
        return "cuda"
    if device == "cuda":
        raise UsageError("The device is cuda, but PyTorch finds no GPU on this machine.")
    return "cpu"
