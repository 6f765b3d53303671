import json
import shutil
from pathlib import Path

import pytest

import saliency_core
from saliency_core import load_model
from saliency_core.errors import UsageError
from saliency_core.models.storage import save_model

SHIPPED = Path(saliency_core.__file__).parent / "models" / "default"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "model")


def edit(folder, change):
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))


def weights(folder):
    return next(folder.glob("*.safetensors"))


def test_the_shipped_model_is_small_and_survives_saving_to_s3(s3_url):
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) <= 10e6
    model = load_model("default", "cpu")
    save_model(model, s3_url)
    again = load_model(s3_url, "cpu")
    assert (again.id, again.trained_on) == (model.id, model.trained_on)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda f: weights(f).unlink(), "weights are missing"),
        (lambda f: weights(f).write_bytes(weights(f).read_bytes()[:-1] + b"?"), "checksum"),
        (lambda f: (f / "model.json").write_text("{"), "not a saliency-flows model"),
        (lambda f: (f / "model.json").unlink(), "has no model.json"),
        (lambda f: edit(f, lambda m: m.update(format_version=2)), "newer format 2"),
        (lambda f: edit(f, lambda m: m["recipe"]["hierarchy"].update(beta=1)), "does not describe"),
        (lambda f: edit(f, lambda m: m.update(features_version=2)), "features of version 2.*upgr"),
        (lambda f: edit(f, lambda m: m["columns"].reverse()), "does not describe"),
    ],
)
def test_a_damaged_model_is_refused(folder, harm, message):
    harm(folder)
    with pytest.raises(UsageError, match=message):
        load_model(folder, "cpu")


def test_a_model_records_its_features_and_is_refused_once_they_change(folder, monkeypatch):
    model = load_model(folder, "cpu")
    monkeypatch.setattr("saliency_core.models.storage.FEATURES_VERSION", 2)
    with pytest.raises(UsageError, match=r"version 1, and this release computes version 2.*train"):
        load_model(folder, "cpu")
    save_model(model, folder)
    assert json.loads((folder / "model.json").read_text())["features_version"] == 2


def test_saving_replaces_only_an_earlier_model(folder):
    (folder / "notes.txt").write_text("mine")
    earlier, model = weights(folder), load_model(folder, "cpu")
    model.forest.number[0] += 1
    model.__post_init__()
    save_model(model, folder)
    assert load_model(folder, "cpu").id == model.id
    assert not earlier.exists()
    assert (folder / "notes.txt").read_text() == "mine"
    (folder / "model.json").write_text('{"another": "program"}')
    with pytest.raises(UsageError, match="not a saliency-flows model"):
        save_model(model, folder)


def test_a_folder_with_a_shipped_models_name_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = load_model("default", "cpu")
    save_model(own, "fast")
    with pytest.raises(UsageError, match=r"write \./fast"):
        load_model("fast", "cpu")
    assert load_model("./fast", "cpu").id == own.id
