"""How the IoU of a new head on a subject's test photos grows with the number of masks.

python benchmarks/more_masks.py SUBJECT [MODEL]

First each third of `train` is used alone, and then all of it. Last, each half of `test` is added
to it in turn, and the other half tests.
"""

import sys

import numpy as np
from new_heads import NewHeads, iou_of, train_and_test

from saliency_flows.steps.held_out import read_pair


def main(subject, start="fast"):
    training, tests = train_and_test(subject)
    heads = NewHeads(training + tests, start)
    for trials in (
        [(training[third::3], tests) for third in range(3)],
        [(training, tests)],
        [(training + tests[half::2], tests[1 - half :: 2]) for half in range(2)],
    ):
        ious = []
        for seen, unseen in trials:
            model = heads.trained_on(seen)
            ious += [iou_of(model.assess(pixels), mask) for pixels, mask in map(read_pair, unseen)]
        print(f"{len(trials[0][0])} masks: IoU {np.mean(ious):.3f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
