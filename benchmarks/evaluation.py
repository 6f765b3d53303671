"""`saliency evaluate` against PySODMetrics on one core, decoding counted on both sides.

    python benchmarks/evaluation.py MAPS MASKS

Maps and masks are PNGs of the same names and sizes. Exits with 1 if a figure differs by more than
1e-5, or if ours is less than 6 times as fast.
"""

import argparse
import os
import sys
import time
import warnings
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cv2
import py_sod_metrics as sod
from in_process import InProcess

from saliency_flows.evaluate import evaluate

LEAST_SPEEDUP = 6
TOLERANCE = 1e-5


def ours(maps, masks):
    """All sixteen figures with their bootstrap, from listing the folders on."""
    return evaluate(maps, masks, cluster=InProcess(workers=1)).evaluation.figures


def theirs(maps, masks):
    warnings.filterwarnings("ignore", "This class will be removed")
    metrics = sod.Fmeasure(), sod.MAE(), sod.Smeasure(), sod.Emeasure(), sod.WeightedFmeasure()
    for path in sorted(masks.glob("*.png")):
        saliency = cv2.imread(str(maps / path.name), cv2.IMREAD_GRAYSCALE)
        mask = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        for metric in metrics:
            metric.step(saliency, mask)
    found = {key: value for metric in metrics for key, value in metric.get_results().items()}
    precision, recall = found["pr"]["p"], found["pr"]["r"]
    return {
        "max_f": (1.3 * precision * recall / (0.3 * precision + recall + 1e-300)).max(),
        "max_mean_f": found["fm"]["curve"].max(),
        "mean_f": found["fm"]["curve"].mean(),
        "adaptive_f": found["fm"]["adp"],
        "weighted_f": found["wfm"],
        "mae": found["mae"],
        "s_measure": found["sm"],
        "max_e": found["em"]["curve"].max(),
        "mean_e": found["em"]["curve"].mean(),
        "adaptive_e": found["em"]["adp"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    cv2.setNumThreads(1)
    seconds, figures = {ours: [], theirs: []}, {}
    for _ in range(given.rounds):
        for side, times in seconds.items():
            start = time.process_time()
            figures[side] = side(given.maps, given.masks)
            times.append(time.process_time() - start)
    pairs = len(list(given.masks.glob("*.png")))
    speedup = min(seconds[theirs]) / min(seconds[ours])
    difference = max(abs(figures[ours][key] - value) for key, value in figures[theirs].items())
    print(f"saliency-flows      {1000 * min(seconds[ours]) / pairs:.1f} ms a pair")
    print(f"PySODMetrics        {1000 * min(seconds[theirs]) / pairs:.1f} ms a pair")
    print(f"speed-up            {speedup:.1f}")
    print(f"largest difference  {difference:.1e}")
    sys.exit(0 if speedup >= LEAST_SPEEDUP and difference <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
