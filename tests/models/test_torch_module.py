"""`--model package.module:function`. The module, called directly, is the oracle."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pypdf
import pytest
import torch

from corpora import InProcess, numbered, outputs, photo, put, rows
from models import own_network
from pictures import opened, scene
from saliency_core import load_model
from saliency_core.errors import UsageError
from services import saliency
from support import copy_pairs

predict = import_module("saliency_flows.predict").predict
NOTES_ITS_IMPORT = "\nopen('imported', 'w').close()\n"


@pytest.fixture
def project(tmp_path):
    source = Path(own_network.__file__).read_text() + NOTES_ITS_IMPORT
    return put(tmp_path, {"mine/__init__.py": b"", "mine/net.py": source.encode()})


def test_the_command_runs_it_on_workers_and_the_folder_never_imports_it(project):
    put(project / "in", numbered(3))
    command = "predict", "in", "--out", "out", "--workers", 1
    saliency(*command, "--model", "mine.net:build", cwd=project)
    pixels = torch.tensor(np.asarray(opened(photo(1)))).permute(2, 0, 1)[None] / 255
    expected = 255 * own_network.build()(pixels)[0, 0].detach().numpy()
    assert np.abs(opened(outputs(project / "out")["maps/001.png"]) - expected).max() <= 0.51

    (project / "imported").unlink()
    history = project / "out/.saliency/history.json"
    assert "mine" not in history.read_text()
    for remembered in ({}, {"model": "mine.net:build"}):
        history.write_text(json.dumps(json.loads(history.read_text()) | remembered))
        assert "name it again with --model" in saliency(*command, cwd=project, status=2).stderr
    put(project, {"current": json.dumps({"format_version": 1, "model": "mine.net:build"}).encode()})
    saliency(*command, "--model", "current", cwd=project, status=2)
    assert not (project / "imported").exists()


def test_it_is_tested_with_seconds_and_pdfs_and_compare_does_not_import_it(project):
    copy_pairs("duts-val", 3, project / "set")
    models = "--model", "hs", "--model", "mine.net:sized"
    table = saliency("test", "set", *models, "--out", "tested", cwd=project).stdout.splitlines()
    assert table[0].split()[-1] == "seconds"
    assert float(table[1].split()[-1]) > 0
    assert (project / "tested/maps-1-set.png").exists()
    for kind, axis in (("pr", "Recall"), ("f", "Threshold")):
        (page,) = pypdf.PdfReader(project / f"tested/{kind}_curves-1-set.pdf").pages
        assert {axis, "hs", "mine.net:sized"} <= set(page.extract_text().split())

    (project / "imported").unlink()
    saliency("compare", "tested", "--out", "again", cwd=project)
    assert not (project / "imported").exists()


def test_an_experiment_finds_it_beside_its_file(project, prefect_url):
    put(project / "in", numbered(1))
    text = 'out = "out"\nmodel = "mine.net:build"\n[predict]\nimages = "in"\n'
    put(project, {"e.toml": text.encode(), "elsewhere/x": b""})
    env = {"PREFECT_API_URL": f"{prefect_url}/api"}
    saliency("run", project / "e.toml", "--workers", 1, cwd=project / "elsewhere", env=env)
    assert rows(project / "out")["000.jpg"]["model"].startswith("module-")


def test_its_id_covers_its_weights(monkeypatch):
    first = load_model("models.own_network:build").id
    assert load_model("models.own_network:build").id == first
    monkeypatch.setattr(own_network.Redness.__init__, "__defaults__", (5.0,))
    assert load_model("models.own_network:build").id != first


def test_photos_of_one_shape_share_a_batch_and_come_back_in_order():
    model = load_model("models.own_network:build", "cpu")
    photos = [np.asarray(scene(*size)) for size in ((40, 30), (30, 40), (40, 30), (1, 1))]
    alone = [model.deep([each])[0] for each in photos]
    model._runtime.batch_size, batches = 32, []
    model._module.register_forward_pre_hook(lambda _, given: batches.append(len(given[0])))
    assert all(map(np.array_equal, model.deep(photos), alone))
    assert sorted(batches) == [1, 1, 2]
    sized = load_model("models.own_network:sized", "cpu")
    assert {sized.prepare(each).for_device.shape for each in photos} == {(48, 64, 3)}


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("models.own_network:logits", "not 0 to 1"),
        ("models.own_network:several", "gave a tuple"),
        ("models.own_network:typo", "AttributeError"),
        ("no_such_package:build", "No module named"),
        ("builtins:dict", "must return a torch.nn.Module"),
    ],
)
def test_a_module_that_gives_no_maps_is_refused_before_any_work(tmp_path, function, cause):
    with pytest.raises(UsageError, match=cause):
        predict(put(tmp_path, numbered(1)), tmp_path / "out", model=function, cluster=InProcess())
    assert not (tmp_path / "out").exists()
