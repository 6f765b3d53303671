"""How good the edge of a cut-out is, and what it costs.

    python benchmarks/cutouts.py alpha DATASET [--model NAME] [--photos N]
    python benchmarks/cutouts.py colour MATTES
    python benchmarks/cutouts.py cost DATASET

alpha:  the errors of the maps and of the cut-outs. Exits with 1 if the cut-outs' `sad` is higher.
colour: how much of the old background is left at the edge. MATTES has true alpha mattes. Each
        subject gets the nearest opaque colour where it is transparent, so its colours are known,
        and is put on green and on the next photo upside down, and cut out again. Exits with 1 if
        our colours are no nearer the truth than the photo's own.
cost:   CPU time and memory, for the first photos brought to several sizes. Exits with 1 if 2
        megapixels take more than 1.5 yardsticks.
"""

import argparse
import sys
import time
import tracemalloc

import cv2
import numpy as np
from scipy import ndimage
from yardstick import yardstick_seconds

from saliency_core import load_model
from saliency_core.inputs.pairs import find_pairs
from saliency_core.inputs.photos import as_pixels
from saliency_core.inputs.strips import strips, whole
from saliency_core.metrics.matting import matting_errors
from saliency_core.rendering.cutout import cut_out

GREEN = (0, 177, 64)
MOST_YARDSTICKS = 1.5


def map_of(model, photo):
    return cv2.convertScaleAbs(model.predict(photo), alpha=255)


def truth_of(pair):
    return as_pixels(pair.mask.url)[..., 0].copy()


def alpha(pairs, model):
    errors = []
    for pair in pairs:
        saliency = map_of(model, photo := as_pixels(pair.image.url))
        both = saliency, whole(cut_out(photo, saliency, None))[..., 3].copy()
        errors.append([[*matting_errors(each, truth_of(pair)).values()] for each in both])
    maps, cutouts = np.mean(errors, axis=0)
    for name, means in ("Maps", maps), ("Cut-outs", cutouts):
        print("{}: sad {:.2f}, mse {:.4f}, gradient_error {:.2f}".format(name, *means))
    return cutouts[0] > maps[0]


def composites(pairs, on_green):
    """Yield each subject's colours, its true alpha, and its photo on another background."""
    for pair, other in zip(pairs, [*pairs[1:], pairs[0]], strict=True):
        matte = truth_of(pair)[..., None] / 255
        nearest = ndimage.distance_transform_edt(matte[..., 0] < 0.98, None, False, True)
        subject = as_pixels(pair.image.url)[*nearest]
        behind = cv2.resize(as_pixels(other.image.url)[::-1], subject.shape[1::-1])
        photo = np.rint(matte * subject + (1 - matte) * (GREEN if on_green else behind))
        yield subject.astype(int), matte[..., 0], photo.astype(np.uint8)


def colour(pairs, model):
    worse = False
    for name in "green", "another photo":
        totals, weight = np.zeros(2), 0
        for subject, matte, photo in composites(pairs, name == "green"):
            ours = whole(cut_out(photo, map_of(model, photo), None))
            weights = ours[..., 3] * ((matte > 0) & (matte < 0.98))
            totals += [(abs(x - subject).mean(2) * weights).sum() for x in (photo, ours[..., :3])]
            weight += weights.sum()
        before, after = totals / weight
        print(f"On {name}: the photo's colours are off by {before:.1f} levels, ours by {after:.1f}")
        worse |= after >= before
    return worse


def cut_out_in_strips(photo, saliency):
    """As an encoder reads it. Return the CPU time."""
    start = time.process_time()
    cutout = cut_out(photo, saliency, None)
    for rows in strips(cutout.shape):
        cutout[rows]
    return time.process_time() - start


def cost(pairs, model):
    cv2.setNumThreads(1)
    photos = [as_pixels(pair.image.url) for pair in pairs[:8]]
    mapped = [(photo, map_of(model, photo)) for photo in photos]
    cut_out_in_strips(*mapped[0])
    yardstick, costs = yardstick_seconds(), {}

    def sized(pictures, megapixels):
        scale = (megapixels * 1e6 / pictures[1].size) ** 0.5
        return [cv2.resize(each, None, fx=scale, fy=scale) for each in pictures]

    for megapixels, count in (0.12, 8), (2, 8), (12, 2), (50, 1):
        seconds = np.mean([cut_out_in_strips(*sized(x, megapixels)) for x in mapped[:count]])
        costs[megapixels] = seconds / yardstick
        print(f"{megapixels} megapixels: {seconds:.2f} s, or {costs[megapixels]:.2f} Y")
    largest = sized(mapped[0], 50)
    tracemalloc.start()
    cut_out_in_strips(*largest)
    print(f"Arrays beside 50 megapixels: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at most")
    return costs[2] > MOST_YARDSTICKS


def main():
    measures = {each.__name__: each for each in (alpha, colour, cost)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("dataset")
    parser.add_argument("--model", default="default")
    parser.add_argument("--photos", type=int)
    given = parser.parse_args()
    pairs = find_pairs(given.dataset).pairs[: given.photos]
    sys.exit(int(measures[given.measure](pairs, load_model(given.model, "cpu"))))


if __name__ == "__main__":
    main()
