"""How much of the old background's colour is left at the edge of a cut-out.

    python benchmarks/cutouts.py MATTES

MATTES is a dataset whose masks are true alpha mattes. The opaque part of each subject, less its
outer pixels, is put with a soft edge on green and on the next photo upside down. So its colours are
known on both sides of that edge. The default model then cuts it out again.
Exits with 1 if our colours are no nearer the truth than the photo's own.
"""

import argparse
import sys

import cv2
import numpy as np

from saliency_core import load_model
from saliency_core.inputs.pairs import find_pairs
from saliency_core.inputs.photos import as_pixels
from saliency_core.inputs.strips import whole
from saliency_core.rendering.cutout import cut_out
from saliency_core.rendering.soft_edge import soft_edge

GREEN = (0, 177, 64)


def composites(pairs, on_green):
    """The subject's colours, where they are known, the photo, and the model's map of that."""
    model = load_model("default")
    for pair, other in zip(pairs, [*pairs[1:], pairs[0]], strict=True):
        subject, known = as_pixels(pair.image.url), as_pixels(pair.mask.url) >= 250
        matte = cv2.GaussianBlur(cv2.erode(known.astype(float), np.ones((7, 7))), (5, 5), 1)
        behind = cv2.resize(as_pixels(other.image.url)[::-1], subject.shape[1::-1])
        photo = np.rint(matte * subject + (1 - matte) * (GREEN if on_green else behind))
        photo = photo.astype(np.uint8)
        yield subject, known[..., 0], photo, cv2.convertScaleAbs(model.predict(photo), alpha=255)


def edge_errors(subject, known, photo, saliency):
    """Total errors of the photo's colours and of ours, weighted by opacity; the total weight."""
    alpha, edge = soft_edge(saliency, slice(0, len(saliency)))
    ours = whole(cut_out(photo, saliency, None))[..., :3]
    weights = known[edge] * alpha[edge].astype(float)
    errors = [np.abs(each[edge] - subject[edge].astype(int)).mean(axis=1) for each in (photo, ours)]
    return weights @ errors[0], weights @ errors[1], weights.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mattes")
    pairs = find_pairs(parser.parse_args().mattes).pairs
    worse = False
    for name in "green", "another photo":
        errors = [edge_errors(*each) for each in composites(pairs, name == "green")]
        *totals, weight = np.sum(errors, axis=0)
        before, after = np.divide(totals, weight)
        print(f"On {name}: the photo's colours are off by {before:.1f} levels, ours by {after:.1f}")
        worse |= after >= before
    sys.exit(int(worse))


if __name__ == "__main__":
    main()
