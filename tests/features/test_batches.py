"""The device step as a GPU runs it: in batches, short of memory, and from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import torch
from skimage import data
from torch.utils._python_dispatch import TorchDispatchMode

from saliency_core import load_model
from saliency_core.errors import DeviceLost
from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.deep import DeepStep
from saliency_core.features.head import restore_head
from saliency_core.features.messages import Look
from saliency_core.features.runtime import OnnxRuntime
from saliency_core.features.torch_runtime import TorchRuntime
from saliency_core.models.extraction import segment
from saliency_core.recipes.recipe import load_recipe
from saliency_core.regions.scaling import resize

RECIPE = load_recipe().changed(backbone={"size": 56})
PHOTOS = [resize(photo, 48, 64) for photo in (data.chelsea(), data.coffee(), data.astronaut())]


@pytest.fixture(scope="module")
def requests():
    """Trees of 1 to 40 leaves, some of which keep their tokens."""
    random, made = np.random.default_rng(0), []
    for number in range(35):
        recipe = RECIPE.changed(regions={"leaves": int(random.integers(2, 41))})
        pixels = np.roll(PHOTOS[number % 3], 5 * number, axis=1) * np.uint8(number != 7)
        made.append(segment(pixels, recipe).request(recipe, keep_tokens=random.random() < 0.4))
    assert made[7].graph.leaf_count == 1
    return made


@pytest.fixture(scope="module")
def head():
    return restore_head(load_model("default", "cpu").head_arrays, "cpu")


@pytest.fixture(scope="module")
def step():
    """The GPU's code, on the CPU."""
    step = DeepStep(RECIPE.backbone, TorchRuntime("cpu"))
    step.backbone = TokenBackbone(RECIPE.backbone)  # in float32
    step.batch_size = 32
    return step


@pytest.fixture(scope="module")
def alone(step, requests, head):
    return [step([request], head)[0] for request in requests]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        for name, array in asdict(other).items():
            if not isinstance(array, np.ndarray):
                assert getattr(one, name) == array
            else:
                # Leaves inside one token are 0 apart, and the root of a rounding error is large.
                tolerance = {"to_neighbours": 0.15, "score": 0.02, "tokens": 1}.get(name, 1e-3)
                np.testing.assert_allclose(getattr(one, name), array, 1e-4, tolerance, strict=True)


def test_a_batch_gives_each_photo_what_it_gets_alone(alone, step, requests, head):
    assert_same(step(requests, head), alone)


def test_the_cpu_and_the_gpu_run_the_same_network(alone, step, requests, head, monkeypatch):
    monkeypatch.setenv("SALIENCY_FLOAT32", "1")
    exported = DeepStep(RECIPE.backbone, OnnxRuntime())
    exported_head = exported.runtime.head(head.arrays(), 4)
    assert_same(exported(requests, exported_head), alone)
    wanted = [(photo, Look((0.1, 0.8, 0.3, 1), mirrored=n == 1)) for n, photo in enumerate(PHOTOS)]
    both = exported.look_again(wanted, exported_head), step.look_again(wanted, head)
    for one, other in zip(*both, strict=True):
        np.testing.assert_allclose(one.score, other.score, atol=0.02, strict=True)


def test_one_photos_nan_stays_in_that_photo(alone, step, requests, head, monkeypatch):
    backbone = step.backbone

    def spoilt(photos):
        return [layer.index_fill(0, torch.tensor([0]), np.nan) for layer in backbone(photos)]

    monkeypatch.setattr(step, "backbone", spoilt)
    first, *others = step(requests[:9], head)
    assert np.isnan(first.to_border).all()
    assert_same(others, alone[1:9])


def test_the_number_of_kernels_does_not_grow_with_the_batch(step, requests, head, monkeypatch):
    class Counting(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += 1
            return operation(*args, **kwargs or {})

    def kernels(batch):
        with Counting() as counting, torch.no_grad():
            step.measure(batch, head)
        return counting.count

    monkeypatch.setattr(step, "backbone", lambda x: [torch.ones(len(x), 4, 4, 384)] * 4)
    assert kernels(requests[:8]) == kernels(requests[:32]) > 50


def test_out_of_memory_halves_the_batch_for_that_call(alone, step, requests, head, monkeypatch):
    backbone, room, sizes = step.backbone, 2, []

    def cramped(photos):
        sizes.append(len(photos))
        if len(photos) > room:
            raise torch.OutOfMemoryError
        return backbone(photos)

    monkeypatch.setattr(step, "backbone", cramped)
    assert_same(step(requests[:5], head), alone[:5])
    room = 32
    step(requests[:5])
    assert sizes == [5, 2, 2, 1, 5]
    room = 0
    with pytest.raises(DeviceLost, match="too little free memory"):
        step(requests[:5])


@pytest.mark.parametrize(
    ("message", "raised"),
    [
        ("CUDA error: an illegal memory access was encountered\nFor debugging...", DeviceLost),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`", DeviceLost),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", DeviceLost),
        ("Expected all tensors to be on the same device, but found cuda:0 and cpu", RuntimeError),
    ],
)
def test_a_failure_of_the_gpu_is_told_from_ours(step, requests, monkeypatch, message, raised):
    def failing(_):
        raise RuntimeError(message)

    monkeypatch.setattr(step, "backbone", failing)
    with pytest.raises(raised, match=message[:30]):
        step(requests[:2])


def test_threads_do_not_get_each_others_crops():
    backbone = {"name": "resnet18.a1_in1k", "size": 56, "pooling": "crops"}
    recipe = load_recipe("contrasts").changed(backbone=backbone, regions={"leaves": 2})
    step = DeepStep(recipe.backbone, TorchRuntime("cpu"))
    requests = [segment(photo, recipe).request(recipe) for photo in PHOTOS]
    expected = step(requests)
    # No thread reads what the hooks have kept until every thread has run them.
    together = threading.Barrier(len(requests), timeout=60)

    def wait(*_):
        together.wait()

    step.backbone.network.layer4.register_forward_hook(wait)
    with ThreadPoolExecutor(len(requests)) as pool:
        found = list(pool.map(lambda request: step([request])[0], requests))
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.to_border, other.to_border, rtol=0.02, atol=0.02)
