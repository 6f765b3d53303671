"""`saliency predict --model hs` on one core, from photo files to map files, in yardsticks.

    python benchmarks/hs.py IMAGES

Exits with 1 if a photo costs more than 0.2 yardsticks.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cv2
from in_process import InProcess
from yardstick import yardstick_seconds

from saliency_flows.predict import predict

MOST_YARDSTICKS = 0.2


def seconds_a_photo(images):
    """The whole stage: listing, decoding, the method, maps, markers, the table and the report."""
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        predict(images, out, model="hs", cluster=InProcess(workers=1))
        seconds = time.process_time() - start
        return seconds / len(list(Path(out, "maps").rglob("*.png")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    cv2.setNumThreads(1)
    rounds = [(seconds_a_photo(given.images), yardstick_seconds()) for _ in range(given.rounds)]
    seconds, yardstick = map(min, zip(*rounds, strict=True))
    print(f"yardstick  {1000 * yardstick:.0f} ms")
    print(f"hs         {1000 * seconds:.1f} ms a photo, {seconds / yardstick:.3f} yardsticks")
    sys.exit(0 if seconds <= MOST_YARDSTICKS * yardstick else 1)


if __name__ == "__main__":
    main()
