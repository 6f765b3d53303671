"""What `default` costs on one core, step by step and from files to files, in yardsticks.

    python benchmarks/steps.py IMAGES

Exits with 1 if a photo costs more than 1.25 yardsticks, or more than 0.3 without the backbone.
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

from saliency_core.features.backbone import TokenBackbone
from saliency_core.features.deep import DeepStep
from saliency_core.inputs.content import Content
from saliency_core.inputs.sources import list_pictures
from saliency_core.io.batches import batched
from saliency_core.models.extraction import Segmented
from saliency_core.models.harf import Harf
from saliency_core.models.head import TokenHead
from saliency_flows.predict import predict

STEPS = {
    "decoding": (Content, "decode"),
    "tree": (Harf, "prepare"),
    "backbone": (TokenBackbone, "__call__"),
    "token head": (TokenHead, "forward"),
    "pooling": (DeepStep, "__call__"),
    "contrasts": (Segmented, "features"),
    "regressor": (Harf, "leaf_logits"),
    "refinement": (Harf, "paint"),
}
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


def stage(photos):
    with tempfile.TemporaryDirectory() as out:
        predict(photos, out, cluster=InProcess(workers=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--photos", type=int, default=100)
    given = parser.parse_args()
    cv2.setNumThreads(1)
    photos = list(islice(list_pictures(given.images), given.photos))
    stage(photos[:2])
    for step, (owner, name) in STEPS.items():
        setattr(owner, name, clocked(step, getattr(owner, name)))
    yardsticks = 0
    # In turns, because a shared machine's speed drifts.
    for batch in batched(photos, 25):
        before = yardstick_seconds(3)
        clocked("files, table, report", stage)(batch)
        yardsticks += len(batch) * (before + yardstick_seconds(3)) / 2
    whole, rest = spent.total(), spent.total() - spent["backbone"]
    for step, seconds in (*spent.items(), ("all but the backbone", rest), ("all", whole)):
        print(f"{step:<22}{1000 * seconds / len(photos):7.1f} ms {seconds / yardsticks:7.3f} Y")
    print(f"{'yardstick':<22}{1000 * yardsticks / len(photos):7.1f} ms")
    sys.exit(0 if whole <= 1.25 * yardsticks and rest <= 0.3 * yardsticks else 1)


if __name__ == "__main__":
    main()
