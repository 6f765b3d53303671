"""The shipped models, on real photos."""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from corpora import InProcess, put, rows
from saliency_core import detect, load_model
from saliency_core.features.weights import pinned
from saliency_core.inputs.pairs import find_pairs
from saliency_core.models.shipped import SHIPPED, folder_of
from saliency_core.recipes.recipe import load_recipe
from saliency_core.regions.scaling import resize
from saliency_core.rendering.encoding import encode_png
from saliency_core.rendering.options import OutputOptions
from saliency_flows.predict import predict
from saliency_flows.steps.scoring import score_model
from saliency_flows.steps.training_recipe import recipe_for
from services import saliency
from support import shared

RANDOM = np.random.default_rng(0)
NOTHING = {
    "white": np.full((300, 400, 3), 255, np.uint8),
    "black": np.zeros((300, 400, 3), np.uint8),
    "red": np.full((400, 300, 3), (200, 30, 30), np.uint8),
    "gradient": np.tile(np.linspace(0, 255, 400).astype(np.uint8), (300, 1)),
    "noise": RANDOM.integers(0, 256, (300, 400, 3), np.uint8),
    "brick": data.brick(),
    "grass": data.grass(),
    "gravel": data.gravel(),
}


FIGURES = {
    "fast": {"max_f": 0.971, "mae": 0.024, "s_measure": 0.950},
    "default": {"max_f": 0.975, "mae": 0.021, "s_measure": 0.955},
    "large": {"max_f": 0.978, "mae": 0.020, "s_measure": 0.959},
}


@pytest.fixture(scope="module", params=FIGURES)
def model(request):
    return load_model(request.param, "cpu")


@pytest.fixture(scope="module")
def default():
    return load_model("default", "cpu")


def iou_on(model, dataset, photos):
    pairs = find_pairs(shared(dataset)).pairs[photos]
    return [score_model(model, [x], cluster=InProcess(device="cpu"))["iou"] for x in pairs]


def test_it_was_made_by_the_committed_recipe(model):
    recipe = load_recipe(model.recipe.name)
    recipe = recipe.model_copy(update={"backbone": pinned(recipe.backbone)})
    assert model.recipe.identity() == recipe.identity()


def test_the_table_of_shipped_models_is_true(model):
    backbone, listed = model.recipe.backbone, SHIPPED[model.recipe.name]
    assert (listed.backbone, listed.size) == (backbone.name, backbone.size)
    assert sum(x.stat().st_size for x in folder_of(model.recipe.name).iterdir()) < 10e6


@pytest.mark.parametrize(("name", "expected"), FIGURES.items())
def test_its_figures_on_a_fixed_sample_hold(name, expected):
    pairs = find_pairs(shared("duts-val")).pairs[:30]
    figures = score_model(name, pairs, cluster=InProcess(device="cpu"))
    assert {key: figures[key] for key in expected} == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("name", NOTHING)
def test_a_picture_of_nothing_gives_a_dark_map(model, name):
    assert (model.predict(NOTHING[name]) > 0.5).mean() <= 0.02


def test_an_empty_map_is_not_confident(model):
    assert model.assess(NOTHING["white"]).confidence == 0


def test_no_plant_or_doll_of_the_mattes_is_lost():
    assert min(iou_on("default", "mattes", slice(-5, None))) > 0.5


def test_tiles_follow_the_outline_of_a_large_photo():
    assert np.mean(iou_on("default", "cars", slice(0, 8, 4))) > 0.978


def test_large_cuts_out_fur_with_a_matte():
    found = detect(shared("mattes") / "images/GT20.png", "large", device="cpu")
    truth = np.asarray(Image.open(shared("mattes") / "masks/GT20.png").convert("L"), float)
    mixed = (truth > 25) & (truth < 230)
    by_matte, by_map = (
        np.abs(np.asarray(x) - truth)[mixed].mean() for x in (found.cutout.split()[3], found.map)
    )
    assert by_matte < 0.7 * by_map


def test_adapting_large_keeps_its_larger_looks_and_its_matte():
    large = load_model("large", "cpu")
    recipe = recipe_for("default", large)
    assert recipe.look_backbone.size == large.recipe.look_backbone.size > recipe.backbone.size
    assert recipe.refinement.matte


@pytest.mark.parametrize(("ink", "ground"), [("black", "white"), ("white", "navy")])
def test_every_part_of_a_logo_is_kept(model, ink, ground):
    logo = Image.new("L", (400, 300))
    draw = ImageDraw.Draw(logo)
    draw.ellipse((30, 110, 110, 190), fill=255)
    draw.text((130, 150), "North 7", 255, ImageFont.load_default(64), "lm", stroke_width=1)
    photo = Image.composite(*(Image.new("RGB", logo.size, x) for x in (ink, ground)), logo)
    found = model.predict(photo) > 0.5
    count, parts = cv2.connectedComponents((np.asarray(logo) > 128).astype(np.uint8))
    assert count > 6
    assert min(found[parts == part].mean() for part in range(1, count)) > 0.7
    assert found[parts == 0].mean() < 0.05


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (30, 20_000), (20_000, 1)])
def test_any_shape_gives_a_map_of_that_shape(model, shape):
    found = model.assess(resize(data.astronaut(), *shape))
    assert (found.map.shape, found.map.dtype) == (shape, np.float32)
    assert 0 <= found.map.min() <= found.map.max() <= 1
    assert 0 <= found.confidence <= 1


def test_the_edge_of_a_large_photo_is_placed_at_its_own_size(default):
    disc = cv2.circle(np.zeros((1800, 2400), np.uint8), (1200, 900), 500, 1, -1) > 0
    photo = np.where(disc[..., None], (220, 40, 30), (200, 215, 230)).astype(np.uint8)
    wrong = np.abs(default.predict(photo) - disc) > 0.25
    # Enlarging a perfect map, without the photo's help, would miss by over two pixels.
    assert wrong.sum() / (2 * np.pi * 500) < 1


def test_confidence_reaches_the_table_and_can_limit_what_is_written(default, tmp_path):
    photos = {"a.png": data.astronaut(), "b.png": data.rocket()}
    sure = {name: default.assess(photo).confidence for name, photo in photos.items()}
    put(tmp_path / "in", {name: encode_png(photo) for name, photo in photos.items()})
    options = OutputOptions(min_confidence=np.mean(list(sure.values())))
    predict(tmp_path / "in", tmp_path / "out", cluster=InProcess(), options=options)
    found = {name: row["confidence"] for name, row in rows(tmp_path / "out").items()}
    assert found == pytest.approx(sure, abs=1e-3)
    assert [path.name for path in (tmp_path / "out/maps").iterdir()] == [max(sure, key=sure.get)]


def test_one_worker_two_and_none_write_the_same_bytes(tmp_path):
    photos = sorted((shared("sod") / "images").iterdir())[:4]
    corpus = put(tmp_path / "in", {path.name: path.read_bytes() for path in photos})
    for workers in (1, 2):
        saliency(
            "predict",
            corpus,
            "--out",
            tmp_path / str(workers),
            "--workers",
            workers,
            "--device",
            "cpu",
        )
    predict(corpus, tmp_path / "0", cluster=InProcess())
    maps = [
        {path.name: path.read_bytes() for path in (tmp_path / folder / "maps").iterdir()}
        for folder in "012"
    ]
    assert len(maps[0]) == 4
    assert maps[0] == maps[1] == maps[2]


def test_fetched_weights_serve_a_machine_without_internet_and_nothing_reports_usage(tmp_path):
    saliency("fetch", "default", "--to", tmp_path / "weights")
    (home := tmp_path / "home").mkdir()
    env = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("HF_", "ORT_", "XDG_"))
    }
    env.pop("CI", None)  # ONNX Runtime would stay quiet for that reason alone
    env |= {"HOME": str(home), "HF_HUB_OFFLINE": "1", "SALIENCY_WEIGHTS": str(tmp_path / "weights")}
    program = (
        "import sys, saliency_core, skimage.data\n"
        "found = saliency_core.load_model('default', 'cpu').predict(skimage.data.astronaut())\n"
        "assert found[300, 200] > 0.9 and found[100, 480] < 0.1\n"
        "assert not {'prefect', 'dask', 'distributed', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], env=env, check=True)
    assert not list(home.rglob("*onnxruntime*"))  # where its telemetry keeps a device id
