"""Every process that has this folder on its PYTHONPATH finds a GPU, and computes on its CPU."""

import os

from saliency_core.features import device

if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    device.usable_gpus = lambda: device.Gpus([0], "")
    device.torch_device = lambda _: "cpu"
