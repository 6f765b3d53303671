"""What the pipeline adds to an imported model, and what an exported one loses.

python benchmarks/other_models.py overhead MODEL PHOTOS
python benchmarks/other_models.py export DATASET MODEL...
"""

import io
import json
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from in_process import InProcess
from PIL import Image

from saliency_core import load_model
from saliency_core.features.sessions import open_session
from saliency_core.inputs.masks import decode_mask
from saliency_core.inputs.pairs import find_pairs
from saliency_core.inputs.photos import as_pixels
from saliency_core.models.exporting import export_model
from saliency_flows.predict import predict


def bare_loop(model: Path, photos: Path) -> None:
    settings = json.loads((model / "model.json").read_text())["preprocessing"]
    session = open_session(next(model.glob("*.onnx")).read_bytes())
    for path in sorted(photos.iterdir()):
        photo = Image.open(path).convert("RGB")
        pixels = np.asarray(photo.resize(settings["size"], Image.Resampling.BILINEAR)) / 255
        batch = ((pixels - settings["mean"]) / settings["std"]).transpose(2, 0, 1)[None]
        (found,) = session.run(
            [settings["output"]], {session.get_inputs()[0].name: np.float32(batch)}
        )
        Image.fromarray(np.uint8(255 * found.squeeze())).resize(photo.size).save(
            io.BytesIO(), "PNG"
        )


def overhead(model: str, photos: str) -> None:
    """In CPU time, with the listing, the ledger, the table and the report."""
    started = time.process_time()
    bare_loop(Path(model), Path(photos))
    bare = time.process_time() - started
    with tempfile.TemporaryDirectory() as out:
        count = predict(photos, out, model=model, cluster=InProcess()).computed
    ratio = (time.process_time() - started - bare) / bare
    print(f"{count} photos, {bare / count:.2f} s each in a bare loop. Pipeline: {ratio:.3f}x.")


def export(dataset: str, *models: str) -> None:
    pairs = find_pairs(dataset).pairs
    for name in models:
        graph = export_model(model := load_model(name, "cpu"))
        session, ious = open_session(graph), []
        for pair in pairs:
            pixels, truth = as_pixels(pair.image.url), decode_mask(Path(pair.mask.url).read_bytes())
            masks = model.predict(pixels) > 0.5, session.run(None, {"photo": pixels})[0] > 0.5
            ious.append([(x & truth).sum() / max(1, (x | truth).sum()) for x in masks])
        ours, exported = np.mean(ious, axis=0)
        print(f"{name}: {len(graph) / 1e6:.0f} MB, IoU {exported:.3f} against {ours:.3f}")


if __name__ == "__main__":
    {"overhead": overhead, "export": export}[sys.argv[1]](*sys.argv[2:])
