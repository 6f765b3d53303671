"""These need an NVIDIA GPU, so they alone skip in CI too: `make test-cuda`."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from saliency_core import load_model
from saliency_core.features.deep import deep_step
from saliency_core.features.device import usable_gpus
from saliency_core.models.extraction import Extractor, segment
from saliency_core.recipes.recipe import load_recipe

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

PHOTOS = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
TOLERANCE = 0.005
"""The mean difference from the float32 map, as docs/performance.md states it."""


def test_every_visible_gpu_passes_the_trial():
    assert usable_gpus() == (list(range(torch.cuda.device_count())), "")


@pytest.mark.parametrize("name", ["fast", "default", "large"])
def test_maps_agree_with_float32_on_the_cpu(monkeypatch, name):
    found = [load_model(name, "cuda").predict(photo) for photo in PHOTOS]
    monkeypatch.setenv("SALIENCY_FLOAT32", "1")
    model = load_model(name, "cpu")
    for photo, saliency in zip(PHOTOS, found, strict=True):
        assert np.abs(model.predict(photo) - saliency).mean() < TOLERANCE


def test_a_batch_gives_each_photo_its_own_map():
    model = load_model("default", "cuda")
    prepared = [model.prepare(photo) for photo in PHOTOS]
    deep = model.deep([each.for_device for each in prepared] * 10)[-len(PHOTOS) :]
    for photo, each, features in zip(PHOTOS, prepared, deep, strict=True):
        batched = model.finish(photo, each.for_finish, features).map
        assert np.abs(batched - model.predict(photo)).mean() < TOLERANCE


def test_a_full_gpu_halves_the_batch():
    model = load_model("default", "cuda")
    step, request = deep_step(model.recipe.backbone, "cuda"), model.prepare(PHOTOS[0]).for_device
    (expected,) = step([request])
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + (100 << 20)
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        results = step([request] * 32)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > 0
    np.testing.assert_allclose(results[-1].to_border, expected.to_border, rtol=0.02)


@pytest.mark.parametrize("pooling", ["tokens", "crops"])
def test_a_cnn_gives_the_distances_of_the_cpu(pooling):
    backbone = {"name": "resnet18.a1_in1k", "size": 224, "pooling": pooling}
    recipe = load_recipe("contrasts").changed(backbone=backbone, regions={"leaves": 12})
    request = segment(PHOTOS[1], recipe).request(recipe)
    (expected,), (found,) = (
        deep_step(recipe.backbone, each)([request]) for each in ("cpu", "cuda")
    )
    np.testing.assert_allclose(found.to_border, expected.to_border, rtol=0.05)


def test_the_token_head_trains():
    from saliency_core.training.samples import Labeller
    from saliency_core.training.token_head import train_heads
    from views import Held

    recipe, model = load_recipe(), load_model("default", "cuda")
    extractor, samples = Extractor(recipe, "cuda"), []
    for number, photo in enumerate(PHOTOS):
        prepared = extractor.prepare(photo, keep_tokens=True)
        arrays = extractor.finish(prepared.for_finish, extractor.deep([prepared.for_device])[0])
        labeller = Labeller(Held({str(number): arrays}))
        samples.append(labeller.views(str(number), str(number), model.predict(photo) > 0.5)[0])
    heads = train_heads(samples, recipe, "cuda", lambda _: None)
    logits = dataclasses.replace(heads, without={}).unseen_logits(samples[0])
    assert ((logits > 0) == (samples[0].labels().target > 128)).mean() > 0.97


def test_the_command_uses_a_gpu_worker(tmp_path):
    pytest.importorskip("distributed")
    for number in range(24):
        Image.fromarray(PHOTOS[number % 4]).save(tmp_path / f"{number}.jpg")
    program = Path(sys.executable).with_name("saliency")
    command = [program, "predict", tmp_path, "--out", tmp_path / "out", "--device", "cuda"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "on cuda, with" in said
    assert len(list((tmp_path / "out/maps").iterdir())) == 24
