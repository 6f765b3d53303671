"""The tutorial's commands, as they are printed."""

import os
import re

import pyarrow.parquet as pq
from PIL import Image

from services import BIN, TESTS, saliency


def test_every_command_of_the_tutorial_does_what_it_says(tmp_path):
    (tmp_path / "examples").symlink_to(TESTS.parent / "examples")
    text, out = (TESTS.parent / "docs/tutorial.md").read_text(), tmp_path / "out"
    scan, query, render, review, edit, correct, adapt = re.findall(r"```sh\n(.*?)```", text, re.S)

    def run(block):
        env = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        done = saliency("-ec", block, program=["bash"], cwd=tmp_path, env=env)
        return done.stdout + done.stderr

    def rows():
        return {row["path"]: row for row in pq.read_table(out / "results").to_pylist()}

    said = run(scan)
    assert "would compute 6 photos" in said
    assert re.search(r"Space: about 0 bytes of pictures, and [\d.]+ kB of kept", said)
    assert "6 computed" in said
    assert sorted(x.name for x in out.iterdir()) == [".saliency", "report.html", "results"]
    assert "astronaut.png" in run(query)

    assert "0 computed, 6 made without the model" in run(render)
    chosen = {x for x, row in rows().items() if row["objects"] == 1 and row["salient_share"] > 0.1}
    assert 0 < len(chosen) < 6
    assert {path.name for path in (out / "cutouts/1x1").iterdir()} == chosen
    assert {Image.open(path).size for path in (out / "cutouts/1x1").iterdir()} == {(1000, 1000)}
    assert {Image.open(path).size for path in (out / "crops/16x9").iterdir()} == {(1336, 752)}

    assert "Copied 6" in run(review + edit)
    assert "0 computed, 6 made without the model" in run(correct)
    rocket = rows()["rocket.jpg"]
    assert (rocket["corrected"], rocket["bbox_left"], rocket["bbox_bottom"]) == (True, 312, 409)
    assert Image.open(out / rocket["cutout"]).size == (21 + 28, 281 + 28)

    assert not (out / "cutouts/1x1").exists()

    assert "Trained adapted-" in run(adapt)
    assert (tmp_path / "model/model.json").is_file()
    assert "rocket" in (tmp_path / "model/training.html").read_text()
