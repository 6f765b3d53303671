"""Segmentation covering of our gPb-owt-ucm and of the authors' own output, and our CPU time.

    OMP_NUM_THREADS=1 python benchmarks/contours.py ../shared/data/bsds

The folder holds images/, groundTruth/ and ucm2/ as in BSDS500. Exits with 1 if our covering at
the best single threshold is more than 0.03 below theirs.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat
from yardstick import yardstick_seconds

from saliency_core.inputs.photos import as_pixels
from saliency_core.regions.contours.gpb import contour_hierarchy
from saliency_core.regions.contours.ucm import read_ucm, ucm_hierarchy

ALLOWED_GAP = 0.03
THRESHOLDS = 99


def covered_area(hierarchy, truth, thresholds):
    """For each threshold, the sum over true regions of area × the best IoU with any region."""
    tree = hierarchy.tree
    count = int(truth.max()) + 1
    cells = tree.leaves.ravel().astype(np.int64) * count + truth.ravel()
    shared = tree.accumulate(
        np.bincount(cells, minlength=tree.leaf_count * count).reshape(-1, count)
    )
    true_areas = shared[-1]
    overlap = shared / (tree.areas[:, None] + true_areas - shared)
    born = np.concatenate([np.full(tree.leaf_count, -np.inf), hierarchy.strengths])
    merged = np.append(born[tree.parent[:-1]], np.inf)
    return [overlap[(born <= t) & (t < merged)].max(axis=0) @ true_areas for t in thresholds]


def covering(hierarchies, truths):
    """At the best threshold for the whole set (ODS), and at the best for each photo (OIS)."""
    strongest = max(hierarchy.strengths[-1] for hierarchy in hierarchies)
    thresholds = np.geomspace(strongest / 100, strongest, THRESHOLDS)
    covered = np.array(
        [
            np.sum([covered_area(hierarchy, truth, thresholds) for truth in people], axis=0)
            for hierarchy, people in zip(hierarchies, truths, strict=True)
        ]
    )
    total = sum(truth.size for people in truths for truth in people)
    return covered.sum(axis=0).max() / total, covered.max(axis=1).sum() / total


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bsds", type=Path)
    folder = parser.parse_args().bsds
    photos = sorted((folder / "images").glob("*.jpg"))
    if not photos:
        parser.error(f"no photos in {folder / 'images'}")
    cv2.setNumThreads(1)
    contour_hierarchy(as_pixels(photos[0])[:64, :64])  # Compiles or loads the kernels.

    ours, theirs, truths, seconds = [], [], [], []
    for photo in photos:
        pixels = as_pixels(photo)
        start = time.process_time()
        ours.append(contour_hierarchy(pixels))
        seconds.append(time.process_time() - start)
        name = f"{photo.stem}.mat"
        theirs.append(ucm_hierarchy(read_ucm((folder / "ucm2" / name).read_bytes())))
        people = loadmat(folder / "groundTruth" / name)["groundTruth"][0]
        truths.append([person["Segmentation"][0, 0] for person in people])

    scores = {"ours": covering(ours, truths), "authors": covering(theirs, truths)}
    print(f"Covering on {len(photos)} photos: one threshold, and the best for each photo")
    for name, (single, each) in scores.items():
        print(f"{name:8} {single:.3f} {each:.3f}")
    median = statistics.median(seconds)
    ratio = median / yardstick_seconds()
    print(f"CPU a photo: median {median:.2f} s ({ratio:.1f} Y), most {max(seconds):.2f} s")
    return int(scores["authors"][0] - scores["ours"][0] > ALLOWED_GAP)


if __name__ == "__main__":
    sys.exit(main())
