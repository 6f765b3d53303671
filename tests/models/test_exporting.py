import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from skimage import data

from saliency_core import load_model
from saliency_core.features.sessions import runtime
from services import TESTS, saliency
from support import shared


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    saliency("export-model", "fast", "--out", "fast.onnx", cwd=folder)
    return folder


def test_the_file_is_small_and_nearly_as_good_as_the_pipeline(folder):
    assert (folder / "fast.onnx").stat().st_size < 30e6
    session, model, gaps = runtime().InferenceSession(folder / "fast.onnx"), load_model("fast"), []
    for path in sorted((shared("duts-val") / "images").iterdir())[:16]:
        pixels = np.asarray(Image.open(path).convert("RGB"))
        truth = (
            np.asarray(Image.open(path.parents[1] / f"masks/{path.stem}.png").convert("L")) > 128
        )
        ours, theirs = model.predict(pixels) > 0.5, session.run(None, {"photo": pixels})[0] > 0.5
        gaps.append(np.subtract(*((x & truth).sum() / (x | truth).sum() for x in (ours, theirs))))
    assert abs(np.mean(gaps)) < 0.02


@pytest.mark.parametrize("shape", [(1, 1), (7, 900), (1500, 2000)])
def test_it_takes_any_size(folder, shape):
    photo = np.asarray(Image.fromarray(data.astronaut()).resize(shape[::-1]))
    (found,) = runtime().InferenceSession(folder / "fast.onnx").run(None, {"photo": photo})
    assert (found.shape, found.dtype) == (shape, np.float32)
    assert 0 <= found.min() <= found.max() <= 1


def test_the_example_in_the_docs_runs(folder):
    text = (TESTS.parent / "docs/other-models.md").read_text()
    (example,) = (x for x in re.findall(r"```python\n(.*?)```", text, re.S) if "onnxruntime" in x)
    Image.fromarray(data.astronaut()).save(folder / "photo.jpg")
    subprocess.run([sys.executable, "-c", example], cwd=folder, check=True)
    assert 0.3 < np.mean(Image.open(folder / "map.png")) / 255 < 0.7


def test_it_refuses_what_it_cannot_export_and_replaces_only_its_own_files(folder):
    refusal = saliency("export-model", "hs", "--out", "hs.onnx", cwd=folder, status=2)
    assert "cannot be exported" in refusal.stderr
    (folder / "theirs.onnx").write_bytes(b"their network")
    saliency("export-model", "fast", "--out", "theirs.onnx", cwd=folder, status=2)
    assert (folder / "theirs.onnx").read_bytes() == b"their network"
    saliency("export-model", "fast", "--out", "fast.onnx", cwd=folder)
