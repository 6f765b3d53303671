"""Exporting the networks once, and predicting on a CPU without PyTorch."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from skimage import data

from corpora import photo
from saliency_core import load_model
from saliency_core.errors import SaliencyError
from saliency_core.features import export, graphs
from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.deep import deep_step
from saliency_core.features.torch_runtime import TorchRuntime
from saliency_core.models.extraction import segment
from saliency_core.recipes.recipe import load_recipe
from saliency_core.regions.scaling import resize
from services import saliency

BACKBONE = load_recipe().changed(backbone={"size": 56, "layers": [1]}).backbone
ORDER = {"shapes": {}, "grid": 4}


@pytest.fixture
def exports(tmp_path, monkeypatch):
    """An empty cache, and the list of what was exported into it."""
    monkeypatch.setenv("SALIENCY_CACHE", str(tmp_path / "cache"))
    made = []

    def exported(orders):
        made.extend(orders)
        return [b"a graph"] * len(orders)

    monkeypatch.setattr(graphs, "_exported", exported)
    return made


def test_of_many_who_start_at_once_one_exports(exports):
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(graphs.graph_of, [ORDER] * 16)) == {b"a graph"}
    assert exports == [ORDER]


@pytest.mark.parametrize("spoil", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"H"])
def test_a_damaged_graph_is_exported_again(exports, tmp_path, spoil):
    graphs.graph_of(ORDER)
    (path,) = (tmp_path / "cache").glob("*.graph")
    path.write_bytes(spoil(path.read_bytes()))
    assert (graphs.graph_of(ORDER), len(exports)) == (b"a graph", 2)


def test_a_cache_that_cannot_be_written_is_passed_over(exports, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file, so that no folder can be made here")
    (tmp_path / "private").mkdir()
    monkeypatch.setattr("saliency_core.caches._private_folder", lambda: tmp_path / "private")
    assert graphs.graph_of(ORDER) == graphs.graph_of(ORDER) == b"a graph"
    assert len(exports) == len(list((tmp_path / "private").glob("*.graph"))) == 1


def test_an_export_that_fails_names_its_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("SALIENCY_CACHE", str(tmp_path))
    with pytest.raises(SaliencyError, match=r"Cannot convert .* KeyError: 'embed\.weight'"):
        graphs.graph_of(ORDER)
    assert not list(tmp_path.glob("*.graph"))


def test_a_backbone_that_8_bits_would_spoil_stays_in_float32(monkeypatch):
    (order,) = graphs.backbone_orders(BACKBONE)
    assert b"DynamicQuantizeMatMul" in export.export(order)
    monkeypatch.setattr(export, "_LARGEST_WEIGHT", 1)
    graph = export.export(order)
    assert (b"MatMul" in graph, b"DynamicQuantizeMatMul" in graph) == (True, False)


def test_the_huge_tokens_of_dinov2_b_do_not_spoil_its_8_bits():
    backbone = load_recipe("large").backbone
    graph = graphs.graph_of(*graphs.backbone_orders(backbone))
    square = resize(data.chelsea(), backbone.size, backbone.size)[None]
    with torch.no_grad():
        expected = TokenBackbone(backbone)(torch.from_numpy(square))[-1].numpy()
    assert b"DynamicQuantizeMatMul" in graph
    error = graphs.Session(graph)(square)[-1] - expected
    assert np.linalg.norm(error) < 0.15 * np.linalg.norm(expected)


def test_a_graph_that_was_deleted_is_missing_again(exports, tmp_path):
    graphs.provide([ORDER])
    assert not graphs.missing([ORDER])
    next((tmp_path / "cache").glob("*.graph")).unlink()
    assert graphs.missing([ORDER]) == [ORDER]


def test_a_backbone_that_cannot_be_exported_runs_under_pytorch(tmp_path, monkeypatch):
    monkeypatch.setenv("SALIENCY_CACHE", str(tmp_path))
    monkeypatch.setattr(export, "_traced", lambda *_: b"what ONNX Runtime cannot load")
    monkeypatch.setattr(graphs, "_exported", lambda orders: list(map(export.export, orders)))
    recipe = load_recipe().changed(backbone={"size": 70, "layers": [1]})
    step = deep_step(recipe.backbone, "cpu")
    (found,) = step([segment(data.chelsea()[::6, ::6], recipe).request(recipe)])
    assert isinstance(step.runtime, TorchRuntime)
    assert found.to_border.min() > 0


def test_heads_of_one_shape_share_a_graph_but_not_their_weights():
    arrays = load_model("default", "cpu").head_arrays
    raised = arrays | {"edges.bias": arrays["edges.bias"] + 1}
    inputs = np.ones((1, 25, 25, 1536), np.float32), np.zeros((1, 200, 200, 3), np.uint8)
    (first,), (second,) = (graphs.head_session(each, 25)(*inputs) for each in (arrays, raised))
    np.testing.assert_allclose(second - first, 1, atol=1e-4)


def test_fetched_graphs_predict_with_no_pytorch_and_no_cache(tmp_path):
    saliency("fetch", "default", "--to", tmp_path / "weights")
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported.')")
    (tmp_path / "photos").mkdir()
    for number in range(2):
        (tmp_path / f"photos/{number}.jpg").write_bytes(photo(number))
    env = {
        "PYTHONPATH": str(tmp_path),
        "SALIENCY_WEIGHTS": str(tmp_path / "weights"),
        "SALIENCY_CACHE": str(tmp_path / "cache"),
    }
    predict = "predict", "photos", "--out", "out", "--workers", "1"
    said = saliency(*predict, "--device", "cpu", env=env, cwd=tmp_path).stderr
    assert len(list((tmp_path / "out/maps").iterdir())) == 2
    assert "converting" not in said


def test_the_first_run_says_what_it_is_doing_and_the_next_does_not(tmp_path):
    (tmp_path / "cat.jpg").write_bytes(photo(0))
    env = {"SALIENCY_CACHE": str(tmp_path / "cache")}
    first, second = (
        saliency(
            "predict", "cat.jpg", "--out", out, "--model", "fast", env=env, cwd=tmp_path
        ).stderr
        for out in "ab"
    )
    assert "converting the network for the CPU" in first
    assert "Getting ready" not in second


def test_without_a_driver_auto_does_not_ask_pytorch():
    program = """import ctypes, pathlib, sys
from saliency_core.features.device import resolve_device
ctypes.CDLL, pathlib.Path.exists = lambda name: open("/no/" + name), lambda _: False
print(resolve_device("auto"), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "cpu False\n"


@pytest.mark.parametrize(
    ("error", "is_lasting"),
    [(MemoryError(), False), (RuntimeError("can't allocate memory"), False), (TypeError(), True)],
)
def test_only_a_lasting_refusal_becomes_a_verdict(monkeypatch, error, is_lasting):
    def refuse(*_):
        raise error

    monkeypatch.setattr(export, "_traced", refuse)
    (order,) = graphs.backbone_orders(BACKBONE)
    if is_lasting:
        assert export.export(order) == graphs.NO_GRAPH
    else:
        with pytest.raises(type(error)):
            export.export(order)
