"""The scripts that draw pictures with exact alpha and train the refiner on them."""

import importlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module


@pytest.fixture
def photos(tmp_path):
    """One with a large subject, and one with a small one, to serve as the background."""
    for folder in "images", "masks":
        (tmp_path / folder).mkdir()
    for name, pixels, radius in ("cat", data.chelsea(), 110), ("cup", data.coffee(), 20):
        mask = cv2.circle(np.zeros(pixels.shape[:2], np.uint8), (220, 150), radius, 255, -1)
        Image.fromarray(pixels).save(tmp_path / f"images/{name}.jpg")
        Image.fromarray(mask).save(tmp_path / f"masks/{name}.png")
    return sorted((tmp_path / "images").iterdir())


@pytest.mark.parametrize("width", [0.4, 1, 5])
def test_a_stroke_covers_its_own_area_and_no_joint_twice(script, width):
    layer, points = np.zeros((40, 100, 4), np.float32), np.linspace((-9, 20.3), (109, 20.3), 12)
    script("strokes").draw(layer, points[None], width, np.ones(3))
    np.testing.assert_allclose(layer[..., 3].sum(axis=0), width, atol=1e-3)


@pytest.mark.parametrize("kind", ["hard", "sleek", "fur", "hair", "bush", "wires", "holes"])
def test_the_background_shows_exactly_where_the_alpha_says(script, photos, kind):
    def drawn(level):
        scene = script("draw_mattes").Scene(photos, (0, 1))
        getattr(scene, kind)()
        scene.background = lambda: np.full((*scene.shape, 3), level, np.float32)
        scene.chance, scene.pick = lambda _: False, lambda choices: choices[0]
        return scene.photographed()

    (on_black, alpha), (on_white, _) = drawn(0), drawn(1)
    assert 0.02 < (alpha > 127).mean() < 0.95
    assert np.abs(on_white.astype(int) - on_black - (255 - alpha[..., None])).mean() < 1.5


def test_training_goes_on_from_its_checkpoint_and_writes_weights_that_load(script, photos, capsys):
    from saliency_core.features.refiner import load_refiner

    training, work = script("train_refiner"), photos[0].parents[1]
    examples = [training.Example(photos[0], work / "masks", is_exact=True)]
    for steps in 2, 2, 4:
        training.train(examples, work, steps)
    assert [line[:6] for line in capsys.readouterr().out.splitlines()] == ["Step 2", "Step 4"]
    assert load_refiner(work / "refiner.safetensors").last.weight.any()
