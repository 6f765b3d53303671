"""The device step, with real pretrained weights."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from skimage import data
from torch.nn import functional as F
from torchvision.models import alexnet

from saliency_core.errors import UsageError
from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.deep import DeepStep
from saliency_core.features.graphs import backbone_session
from saliency_core.features.runtime import OnnxRuntime
from saliency_core.features.torch_runtime import TorchRuntime
from saliency_core.features.weights import fetch_weights, locate_weights, pinned
from saliency_core.models.extraction import segment
from saliency_core.recipes.recipe import load_recipe
from saliency_core.regions.scaling import resize
from trees import adjacent_leaves, frame_leaves, node_masks

RESNET = "resnet18.a1_in1k"
PHOTO = resize(data.chelsea(), 96, 128)


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setenv("SALIENCY_FLOAT32", "1")


def recipe_with(**backbone):
    return load_recipe("contrasts").changed(
        backbone={"size": 112} | backbone, regions={"leaves": 6}
    )


def normalised(pixels):
    scaled = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return torch.tensor(scaled, dtype=torch.float32).permute(2, 0, 1)[None]


def assert_distances(found, layer, tree, features):
    """`features` holds a vector for each node."""
    expected = [
        np.linalg.norm(features[node] - features[leaf])
        for node, mask in enumerate(node_masks(tree))
        for leaf in adjacent_leaves(tree, mask)
    ]
    np.testing.assert_allclose(found.to_neighbours[layer], expected, rtol=2e-3)
    border = features[frame_leaves(tree)].mean(axis=0)
    expected = np.linalg.norm(features - border, axis=1)
    np.testing.assert_allclose(found.to_border[layer], expected, rtol=2e-3)


@torch.inference_mode()
def test_the_exported_dinov2_is_timms():
    settings, square = recipe_with().backbone, resize(PHOTO, 112, 112)
    weights = {"file": str(locate_weights(settings))}
    oracle = timm.create_model(settings.name, True, pretrained_cfg_overlay=weights, img_size=112)
    expected = oracle.eval().forward_intermediates(
        normalised(square), [2, 5, 8, 11], norm=True, intermediates_only=True
    )
    found = map(torch.tensor, backbone_session(settings)(square[None]))
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours.permute(0, 3, 1, 2), theirs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("backbone", "widths"),
    [
        ({}, [384] * 4),
        ({"name": RESNET}, [64, 128, 256, 512]),
    ],
)
def test_pooled_distances_match_means_over_pixels(backbone, widths):
    recipe = recipe_with(**backbone)
    segmented, step = segment(PHOTO, recipe), DeepStep(recipe.backbone, OnnxRuntime())
    request = segmented.request(recipe, keep_tokens=True)
    (found,) = step([request])
    layers = [layer[0] for layer in step.backbone(request.square[None])]
    assert [layer.shape for layer in layers] == [(8, 8, width) for width in widths]
    for index, layer in enumerate(layers):
        by_pixel = layer.repeat(12, axis=0).repeat(16, axis=1).astype(np.float64)
        means = np.array([by_pixel[mask].mean(axis=0) for mask in node_masks(segmented.tree)])
        assert_distances(found, index, segmented.tree, means)
    error = np.abs(found.tokens * found.token_scales - np.concatenate(layers, axis=-1))
    assert (error <= 0.501 * found.token_scales).all()


@torch.inference_mode()
@pytest.mark.parametrize("name", ["alexnet", RESNET])
def test_crops_give_seven_layers_of_each_warped_box(name, tmp_path):
    if name == "alexnet":  # Its real weights are not on Hugging Face, and any will do here.
        network = alexnet().eval()
        torch.save(network.state_dict(), tmp_path / "alexnet.pth")
        recipe = recipe_with(name=name, pooling="crops", file=str(tmp_path / "alexnet.pth"))
        first_layer = network.features[:3]
        network.classifier = network.classifier[:6]
    else:
        recipe = recipe_with(name=name, pooling="crops")
        weights = {"file": str(locate_weights(recipe.backbone))}
        network = timm.create_model(name, True, pretrained_cfg_overlay=weights).eval()
        first_layer = torch.nn.Sequential(
            network.conv1, network.bn1, network.act1, torch.nn.MaxPool2d(2)
        )
    segmented = segment(PHOTO, recipe)
    (found,) = DeepStep(recipe.backbone, TorchRuntime("cpu"))([segmented.request(recipe)])
    assert len(found.to_border) == 7
    boxes = [PHOTO[np.ix_(m.any(axis=1), m.any(axis=0))] for m in node_masks(segmented.tree)]
    crops = torch.cat([normalised(resize(box, 112, 112)) for box in boxes])
    assert_distances(found, 0, segmented.tree, first_layer(crops).flatten(1).numpy())
    assert_distances(found, 6, segmented.tree, network(crops).numpy())


def test_fetched_weights_are_the_only_ones_used(tmp_path, monkeypatch):
    dino, resnet = (pinned(recipe_with(**b).backbone) for b in ({}, {"name": RESNET}))
    fetched = fetch_weights(resnet, tmp_path)
    monkeypatch.setenv("SALIENCY_WEIGHTS", str(tmp_path))
    assert str(locate_weights(resnet)) == fetched
    with pytest.raises(UsageError, match="saliency fetch"):
        locate_weights(dino)


def test_a_changed_or_unfit_file_of_weights_is_refused(tmp_path):
    path = tmp_path / "mine.safetensors"
    save_file({"a": torch.ones(1)}, path)
    settings = pinned(recipe_with(name=RESNET, file=str(path)).backbone)
    with pytest.raises(UsageError, match="Cannot load resnet18"):
        TokenBackbone(settings)
    save_file({"a": torch.zeros(1)}, path)
    with pytest.raises(UsageError, match="does not hold the weights"):
        locate_weights(settings)


@torch.inference_mode()
@pytest.mark.parametrize("size", [56, 154])
def test_a_cnns_chosen_stages_are_resampled_to_the_grid(size):
    settings = recipe_with(name=RESNET, layers=[2, 5], size=size).backbone
    square, backbone = resize(PHOTO, size, size), TokenBackbone(settings)
    stages = backbone.network(normalised(square))
    for found, stage in zip(backbone(torch.tensor(square[None])), stages[1::3], strict=True):
        expected = F.interpolate(stage, size // 14, mode="bilinear", antialias=True)
        expected = F.layer_norm(expected.permute(0, 2, 3, 1), stage.shape[1:2])
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_layer_that_the_backbone_lacks_is_refused():
    with pytest.raises(UsageError, match="between 1 and 12"):
        backbone_session(recipe_with(layers=[13]).backbone)


def test_int8_is_close_to_float32_and_blind_to_batches_and_threads(monkeypatch):
    settings = recipe_with().backbone
    photos = np.stack([resize(each, 112, 112) for each in (PHOTO, data.coffee())])
    expected = np.concatenate(backbone_session(settings)(photos), axis=-1)
    monkeypatch.delenv("SALIENCY_FLOAT32")
    found = []
    for threads, batch in (("1", photos), ("2", photos[1:])):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(np.concatenate(backbone_session(settings)(batch), axis=-1))
    assert 0.01 < np.linalg.norm(found[0] - expected) / np.linalg.norm(expected) < 0.2
    assert np.array_equal(found[0][1], found[1][0])
