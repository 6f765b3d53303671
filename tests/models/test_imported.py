"""ONNX files as they come. ONNX Runtime, called directly, is the oracle."""

import json
import warnings
from importlib import import_module

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from skimage import data

import saliency_core
from corpora import InProcess, numbered, outputs, put, rows, tar_of
from models import own_network as nets
from pictures import opened, saved
from saliency_core.errors import UsageError
from saliency_core.features import sessions
from saliency_core.models.importing import import_model
from saliency_flows.cluster.handle import Cluster
from saliency_flows.review import review
from saliency_flows.tasks.scoring import ScoreModelJob
from services import PRETEND_GPU, saliency

predict = import_module("saliency_flows.predict").predict
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
HALF = {"mean": (0.5, 0.5, 0.5), "std": (1, 1, 1)}
FREE = {"x": {0: "n", 2: "h", 3: "w"}}
PHOTO = np.asarray(Image.fromarray(data.astronaut()).resize((150, 100))) // 5 * 4


def exported(module, path, shape=(1, 3, 64, 64), dtype=torch.float32, **options):
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(shape, dtype=dtype)
        torch.onnx.export(
            module.to(dtype), example, path, input_names=["x"], dynamo=False, **options
        )
    return path


def directly(path, photo, mean, std, size=(64, 64), by_peak=False):
    pixels = np.asarray(Image.fromarray(photo).resize(size, Image.Resampling.BILINEAR))
    batch = ((pixels / (pixels.max() if by_peak else 255) - mean) / std).transpose(2, 0, 1)[None]
    session = sessions.runtime().InferenceSession(path)
    found = Image.fromarray(session.run(None, {"x": batch.astype(np.float32)})[0][0, 0])
    return 255 * np.asarray(found.resize(photo.shape[1::-1], Image.Resampling.BILINEAR))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return exported(nets.Redness(), tmp_path_factory.mktemp("onnx") / "plain.onnx")


@pytest.fixture(scope="module")
def model(plain):
    saliency("import-model", plain, "--out", plain.parent / "model", "--like", "isnet")
    return plain.parent / "model"


def with_external_weights(path):
    graph = onnx.load(exported(nets.Redness(), path))
    onnx.save(graph, path, save_as_external_data=True, location="w.data", size_threshold=0)


FORMS = {
    "free sizes": (lambda x: exported(nets.Redness(), x, dynamic_axes=FREE), {"size": 64}),
    "a fixed batch": (lambda x: exported(nets.Redness(), x, (3, 3, 64, 64)), {}),
    "side outputs": (lambda x: exported(nets.SideOutputs(), x), {}),
    "float16": (lambda x: exported(nets.Redness(), x, dtype=torch.float16), {}),
    "channels last": (lambda x: exported(nets.ChannelsLast(), x, (1, 64, 64, 3)), {}),
    "logits": (lambda x: exported(nets.Logits(), x), {"logits": True}),
    "external weights": (with_external_weights, {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_network_gives_the_same_map_however_it_comes(plain, tmp_path, form):
    make, options = FORMS[form]
    make(file := tmp_path / "net.onnx")
    import_model(file, tmp_path / "model", **HALF, **options)
    for path in tmp_path.glob("*.*"):
        path.unlink()
    found = 255 * saliency_core.load_model(tmp_path / "model").predict(PHOTO)
    assert np.abs(found - directly(plain, PHOTO, **HALF)).max() <= 2
    assert np.ptp(found) > 100


@pytest.mark.parametrize(
    ("like", "network", "expected"),
    [
        ("u2net", nets.Redness, IMAGENET | {"by_peak": True}),
        ("birefnet", nets.Refining, IMAGENET),
        ("birefnet", nets.Redness, IMAGENET),
        ("rmbg", nets.Redness, HALF),
    ],
)
def test_each_family_prepares_photos_in_its_own_way(tmp_path, like, network, expected):
    import_model(exported(network(2.0), tmp_path / "net.onnx"), tmp_path / "model", like=like)
    found = 255 * saliency_core.load_model(tmp_path / "model").predict(PHOTO)
    oracle = exported(nets.Redness(2.0), tmp_path / "oracle.onnx")
    assert np.abs(found - directly(oracle, PHOTO, **expected)).max() <= 2


class Classes(torch.nn.Module):
    def forward(self, photos):
        return photos.softmax(1)


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda x: exported(nets.Redness(), x), {}, "a wrong guess"),
        (lambda x: exported(nets.Redness(), x), {"like": "isnet", **HALF}, "either with --like"),
        (lambda x: exported(nets.Redness(), x), HALF | {"mean": (128,) * 3}, "Divide by 255"),
        (lambda x: exported(nets.Logits(), x), HALF, "give --logits"),
        (lambda x: exported(nets.Redness(), x), HALF | {"logits": True}, "leave out --logits"),
        (lambda x: exported(nets.Redness(), x), HALF | {"size": 320}, "takes only 64×64"),
        (lambda x: exported(nets.Redness(), x, dynamic_axes=FREE), HALF, "with --size"),
        (lambda x: exported(Classes(), x), HALF, r"has the shape \[1, 3, 64, 64\]"),
        (lambda x: exported(Classes(), x, (1, 1, 8, 8)), HALF, "one batch of RGB photos"),
        (lambda x: x.write_text("version https://git-lfs"), HALF, "is no ONNX file"),
        (lambda x: with_external_weights(x) or x.with_name("w.data").unlink(), HALF, "beside"),
    ],
)
def test_what_would_give_wrong_maps_is_refused_with_the_cause(tmp_path, make, options, cause):
    make(file := tmp_path / "net.onnx")
    with pytest.raises(UsageError, match=cause):
        import_model(file, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_its_id_covers_weights_and_preprocessing_and_damage_is_noticed(plain, model, tmp_path):
    first = saliency_core.load_model(model).id
    other = exported(nets.Redness(5.0), tmp_path / "other.onnx")
    out = tmp_path / "m"
    assert import_model(other, out, like="isnet").id != first
    assert import_model(plain, out, like="u2net").id != first
    assert import_model(plain, out, **HALF).id == first
    (weights,) = out.glob("*.onnx")
    weights.write_bytes(other.read_bytes())
    with pytest.raises(UsageError, match="do not match their checksum"):
        saliency_core.load_model(out).predict(PHOTO)
    manifest = json.loads((out / "model.json").read_text())
    manifest["preprocessing"]["mean"] = [0, 0, 0]
    (out / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match="does not describe"):
        saliency_core.load_model(out)


def test_its_map_is_the_alpha_of_a_cut_out_that_is_made_later(plain, model, tmp_path):
    corpus, out = put(tmp_path / "in", {"a.png": saved(PHOTO)}), tmp_path / "out"
    predict(corpus, out, model=model, options={"save": "none"}, cluster=InProcess())
    later = predict(corpus, out, options={"save": "map,cutout"}, cluster=InProcess())
    assert (later.computed, later.rendered, rows(out)["a.png"]["confidence"]) == (0, 1, None)
    found = np.asarray(opened(outputs(out)["maps/a.png"]))
    assert np.abs(found - directly(plain, PHOTO, **HALF)).max() <= 2
    assert np.array_equal(np.asarray(opened(outputs(out)["cutouts/a.png"]))[..., 3], found)
    assert np.array_equal(saliency_core.detect(PHOTO, model).map, found)
    assert len(review(out, tmp_path / "review", count=1).copied) == 1
    with pytest.raises(UsageError, match="gives no confidence"):
        saliency_core.detect(PHOTO, model, min_confidence=0.5)


def test_it_runs_from_s3_on_workers_and_says_why_it_leaves_a_gpu_alone(plain, s3_url, tmp_path):
    import_model(plain, f"{s3_url}/model", like="isnet")
    corpus = put(tmp_path / "in", numbered(3) | {"t.tar": tar_of(numbered(2))})
    options = "--model", f"{s3_url}/model", "--out", tmp_path / "out", "--workers", 1
    said = saliency("predict", corpus, *options, env=PRETEND_GPU).stderr
    assert said.count("Using the CPU: this ONNX Runtime has no CUDA") == 1
    assert "5 computed" in said
    assert "GPU worker" not in said


def test_workers_are_sized_by_the_memory_that_was_measured(model, monkeypatch):
    loaded = saliency_core.load_model(model)
    assert 300 < loaded.cost.megabytes < 3000
    job = ScoreModelJob(str(model), loaded.id, True, None)
    each = (loaded.cost.megabytes + 500) << 20
    monkeypatch.setattr("saliency_flows.cluster.sizing.this_machine", lambda: (64, 6 * each))
    assert Cluster(device="cpu").worker_count(job, 10_000) == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("export-model", "{}", "--out", "x.onnx"), "cannot be exported"),
        (("explain", "a.png", "--model", "{}", "--out", "x.png"), "no steps to draw"),
        (("train", ".", "--from", "{}", "--out", "m"), "cannot be adapted"),
        (("predict", "a.png", "--model", "net.onnx", "--out", "o"), "import-model"),
    ],
)
def test_what_it_cannot_do_is_said(model, tmp_path, arguments, cause):
    put(tmp_path, {"a.png": saved(PHOTO), "a.jpg": saved(PHOTO), "net.onnx": b"x"})
    arguments = (each.format(model) for each in arguments)
    assert cause in saliency(*arguments, cwd=tmp_path, status=2).stderr
