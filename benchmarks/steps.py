"""What a model costs on one core, step by step and from files to files, in yardsticks.

    python benchmarks/steps.py IMAGES [--model NAME]

Exits with 1 if a photo costs more than a shipped model may on a CPU with VNNI.
"""

import argparse
import functools
import os
import sys
import tempfile
import time
from collections import Counter
from itertools import islice

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cv2
from in_process import InProcess
from yardstick import yardstick_seconds

from saliency_core.features.deep import DeepStep
from saliency_core.features.graphs import Session
from saliency_core.inputs.content import Content
from saliency_core.inputs.sources import list_pictures
from saliency_core.io.batches import batched
from saliency_core.models.extraction import Segmented
from saliency_core.models.harf import Harf
from saliency_flows.predict import predict

STEPS = {
    "decoding": (Content, "decode"),
    "tree": (Harf, "prepare"),
    "backbone and head": (Session, "__call__"),
    "pooling": (DeepStep, "__call__"),
    "contrasts": (Segmented, "features"),
    "regressor": (Harf, "leaf_logits"),
    "refinement": (Harf, "finish"),
}
MOST_YARDSTICKS = {"fast": 0.22, "default": 0.65, "large": 3.7}
spent = Counter()


def clocked(step, function):
    """Adds the function's time to its step, less that of the steps within it."""

    @functools.wraps(function)
    def call(*args):
        start = time.process_time() - spent.total()
        result = function(*args)
        spent[step] += time.process_time() - spent.total() - start
        return result

    return call


def stage(photos, model):
    with tempfile.TemporaryDirectory() as out:
        predict(photos, out, model=model, cluster=InProcess(workers=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--photos", type=int, default=300)
    parser.add_argument("--model", default="default")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    photos = list(islice(list_pictures(given.images), given.photos))
    stage(photos[:6], given.model)
    for step, (owner, name) in STEPS.items():
        setattr(owner, name, clocked(step, getattr(owner, name)))
    yardsticks = 0
    # In turns, because a shared machine's speed drifts.
    for batch in batched(photos, 100):
        before = yardstick_seconds(5)
        clocked("files, table, report", stage)(batch, given.model)
        yardsticks += len(batch) * (before + yardstick_seconds(5)) / 2
    whole = spent.total()
    for step, seconds in (*spent.items(), ("all", whole)):
        print(f"{step:<22}{1000 * seconds / len(photos):7.1f} ms {seconds / yardsticks:7.3f} Y")
    print(f"{'yardstick':<22}{1000 * yardsticks / len(photos):7.1f} ms")
    sys.exit(whole > MOST_YARDSTICKS.get(given.model, float("inf")) * yardsticks)


if __name__ == "__main__":
    main()
