"""Whether a model's probabilities and confidences mean what they say.

python benchmarks/honesty.py DATASET [MODEL]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from saliency_core import load_model
from saliency_core.inputs.masks import decode_mask
from saliency_core.inputs.pairs import find_pairs
from saliency_core.inputs.photos import as_pixels

BINS = 10


def main(dataset, name="default"):
    model = load_model(name)
    unsharpened = replace(model, recipe=model.recipe.changed(refinement={"sharpness": 1}))
    totals, confidences, overlaps = np.zeros((3, BINS)), [], []
    for pair in find_pairs(dataset).pairs:
        pixels, mask = as_pixels(pair.image.url), decode_mask(Path(pair.mask.url).read_bytes())
        prepared = model.prepare(pixels)
        steps = pixels, prepared.for_finish, *model.deep([prepared.for_device])
        found = model.finish(*steps)
        confidences.append(found.confidence)
        overlaps.append(((found.map > 0.5) & mask).sum() / max(1, ((found.map > 0.5) | mask).sum()))
        probability = unsharpened.finish(*steps).map.ravel()
        bins = np.minimum(probability * BINS, BINS - 1).astype(int)
        totals += [np.bincount(bins, values, BINS) for values in (None, probability, mask.ravel())]
    print("share of pixels   predicted   salient")
    for count, predicted, salient in totals.T[totals[0] > 0]:
        print(f"{count / totals[0].sum():15.3f}{predicted / count:12.3f}{salient / count:10.3f}")
    print(f"expected calibration error {np.abs(totals[1] - totals[2]).sum() / totals[0].sum():.4f}")
    print(f"rank correlation of confidence with IoU {spearmanr(confidences, overlaps)[0]:.3f}")
    print(f"mean confidence {np.mean(confidences):.3f}, mean IoU {np.mean(overlaps):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
