"""The GPU's code path on a fake `cuda`, which computes nothing but catches a tensor on the CPU.

Mixed dtypes and `backward` are not covered: see tests/cuda.
"""

import numpy as np
import pytest
import torch
from skimage import data
from torch._subclasses.fake_tensor import FakeTensorMode

from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.deep import DeepStep
from saliency_core.features.head import TokenHead
from saliency_core.features.torch_runtime import TorchRuntime
from saliency_core.models.extraction import segment
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training.samples import HeadInput
from saliency_core.training.token_head import _forward, _loss
from support import require

GPU = "cuda:0"
RECIPE = load_recipe().changed(backbone={"size": 56, "layers": [1, 2]}, regions={"leaves": 9})


@pytest.fixture
def fake(monkeypatch):
    require(torch.version.cuda, "needs the CUDA build of PyTorch")
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    return FakeTensorMode(allow_non_fake_inputs=True)


def on_gpu(network, mode, dtype=torch.float32):
    for module in network.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None:
                with mode:
                    module._parameters[name] = torch.empty(parameter.shape, device=GPU, dtype=dtype)
    return network


def head_on_gpu(mode):
    return on_gpu(TokenHead(768, 16, 1, 8), mode)


def test_the_deep_step_stays_on_the_device(fake, monkeypatch):
    backbone = on_gpu(TokenBackbone(RECIPE.backbone), fake, torch.float16)
    monkeypatch.setattr(TorchRuntime, "backbone", lambda *_: backbone)
    segmented, head = segment(data.chelsea()[::6, ::6], RECIPE), head_on_gpu(fake)
    batch = [segmented.request(RECIPE, keep_tokens=number < 3) for number in range(32)]
    with fake, torch.no_grad():
        step = DeepStep(RECIPE.backbone, TorchRuntime(GPU))
        measured = step.measure(batch, head)
        head.embed._parameters["weight"] = torch.empty(head.embed.weight.shape)
        with pytest.raises(RuntimeError, match=r"(?i)device"):  # the check can fail
            step.measure(batch, head)
    assert step.batch_size == len(batch)
    assert [(tuple(x.shape), x.dtype, x.device.type) for x in measured] == [
        ((2, 32 * len(batch[0].graph.neighbours)), torch.float32, "cuda"),
        ((32, 2, 17), torch.float32, "cuda"),
        ((3, 4, 4, 768), torch.int8, "cuda"),
        ((3, 768), torch.float32, "cuda"),
        ((32, 32, 32), torch.float16, "cuda"),
    ]


def test_the_training_loss_stays_on_the_device(fake, monkeypatch):
    monkeypatch.setattr(torch, "from_numpy", torch.tensor)
    batch = HeadInput(
        tokens=np.zeros((2, 4, 4, 768), np.int8),
        scales=np.ones((2, 1, 1, 768), np.float32),
        guide=np.zeros((2, 32, 32, 3), np.uint8),
        target=np.zeros((2, 32, 32), np.uint8),
    )
    head = head_on_gpu(fake)
    with fake:
        loss = _loss(_forward(head, batch, GPU), torch.tensor(batch.target).to(GPU) / 255)
    assert (loss.shape, str(loss.device)) == ((), GPU)
