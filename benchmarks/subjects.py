"""What `saliency train` learns of a new subject, what it foretells, and what it costs.

python benchmarks/subjects.py SUBJECT MASKS OPTION...      such as: tops 24 --from fast

It trains on the first MASKS pairs of SUBJECT's `train`, and tests on its `test`. A greater number
than `train` has takes the others from `test`, which then tests with what is left.
"""

import re
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import SALIENCY
from new_heads import iou_of
from scipy.stats import spearmanr
from yardstick import yardstick_seconds

from saliency_core import load_model
from saliency_core.inputs.pairs import find_pairs
from saliency_flows.steps.held_out import read_pair


def main(scratch, subject, masks, *options):
    training, testing = (find_pairs(f"{subject}/{part}").pairs for part in ("train", "test"))
    pairs, tests = (training + testing)[: int(masks)], testing[max(0, int(masks) - len(training)) :]
    for kind in ("image", "mask"):
        (folder := scratch / "set" / f"{kind}s").mkdir(parents=True)
        for pair in pairs:
            shutil.copy(getattr(pair, kind).url, folder)
    # Without --workers or a store, as a user runs it.
    command = SALIENCY, "train", scratch / "set", "--out", scratch / "model", "--device=cpu"
    yardsticks, before = [yardstick_seconds(5)], children_seconds()
    said = subprocess.run([*command, *options], check=True, capture_output=True, text=True).stderr
    seconds = children_seconds() - before
    yardstick = np.mean([*yardsticks, yardstick_seconds(5)])
    print(re.search(r"Trained .*(?=\nHeld-out)", said, re.S)[0])
    print(f"{seconds:.0f} s of CPU, which is {seconds / yardstick:.0f} Y")

    model, ious, confidences = load_model(scratch / "model", "cpu"), [], []
    for pixels, mask in map(read_pair, tests):
        ious.append(iou_of(found := model.assess(pixels), mask))
        confidences.append(found.confidence)
    print(f"On {len(tests)} test photos: IoU {np.mean(ious):.3f}")
    print(f"Rank correlation of confidence with IoU: {spearmanr(confidences, ious)[0]:.2f}")


def children_seconds():
    """The CPU time of every process that has ended under this one, workers included."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:])
