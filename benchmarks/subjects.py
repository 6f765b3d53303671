"""What `saliency train` learns of a new subject, what it foretells, and what it costs.

python benchmarks/subjects.py SUBJECT MASKS OPTION...      such as: tops 24 --from fast

It trains on the first MASKS pairs of SUBJECT's `train`, and tests on its `test`.
"""

import re
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from commands import SALIENCY
from new_heads import iou_of, train_and_test
from scipy.stats import spearmanr
from yardstick import yardstick_seconds

from saliency_core import load_model
from saliency_flows.steps.held_out import read_pair


def main(scratch, subject, masks, *options):
    pairs, tests = train_and_test(subject)
    for kind in ("image", "mask"):
        (folder := scratch / "set" / f"{kind}s").mkdir(parents=True)
        for pair in pairs[: int(masks)]:
            shutil.copy(getattr(pair, kind).url, folder)
    command = SALIENCY, "train", scratch / "set", "--out", scratch / "model", "--device=cpu"
    before = yardstick_seconds(5)
    said, seconds = run(*command, *options)
    yardstick = (before + yardstick_seconds(5)) / 2
    print(re.search(r"Trained .*(?=\nHeld-out)", said, re.S)[0])
    print(f"{seconds:.0f} s of CPU, which is {seconds / yardstick:.0f} Y")

    model, ious, confidences = load_model(scratch / "model", "cpu"), [], []
    for pixels, mask in map(read_pair, tests):
        ious.append(iou_of(found := model.assess(pixels), mask))
        confidences.append(found.confidence)
    print(f"On {len(tests)} test photos: IoU {np.mean(ious):.3f}")
    print(f"Rank correlation of confidence with IoU: {spearmanr(confidences, ious)[0]:.2f}")


def run(*command):
    """Return what a command said, and the CPU seconds of all its processes, workers included."""
    seconds = {}
    with tempfile.TemporaryFile("w+") as said:
        process = psutil.Popen(command, stderr=said)
        while process.poll() is None:
            with suppress(psutil.Error):
                for each in (process, *process.children(recursive=True)):
                    seconds[each] = sum(each.cpu_times()[:2])
            time.sleep(0.2)
        said.seek(0)
        text = said.read()
    assert process.returncode == 0, text
    return text, sum(seconds.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
