"""Whether 12 more masks help more when `review` chooses their photos than when chance does.

python benchmarks/reviewing.py SUBJECT [MODEL] [REPEATS]

Each repeat shuffles the photos of SUBJECT's `train` and `test`. A new head learns from 8, and 14
test it. Of the rest, 12 are added: those that `review` ranks as most doubtful, or any.
"""

import random
import sys

import numpy as np
import pyarrow as pa
from new_heads import NewHeads, iou_of, train_and_test

from saliency_core.reports.doubt import doubt
from saliency_flows.steps.held_out import read_pair

FIRST, TESTED, ADDED = 8, 14, 12


def most_doubtful(model, pairs):
    confidences = [model.assess(read_pair(pair)[0]).confidence for pair in pairs]
    unused = np.zeros(len(pairs))  # they count only where there is no confidence
    rows = pa.record_batch({"confidence": confidences, "salient_share": unused, "objects": unused})
    return [pairs[index] for index in np.argsort(-doubt(rows))[:ADDED]]


def main(subject, start="fast", repeats="4"):
    pairs = [pair for part in train_and_test(subject) for pair in part]
    heads, results = NewHeads(pairs, start), []
    print("IoU with 8 masks, with 12 more by review, and with 12 more at random")
    for seed in range(int(repeats)):
        order = random.Random(seed).sample(pairs, len(pairs))
        first, rest = order[:FIRST], order[FIRST + TESTED :]
        tests = [read_pair(pair) for pair in order[FIRST : FIRST + TESTED]]
        models = [heads.trained_on(first)]
        for added in (most_doubtful(models[0], rest), rest[:ADDED]):
            models.append(heads.trained_on(first + added))
        results.append(
            [np.mean([iou_of(x.assess(pixels), mask) for pixels, mask in tests]) for x in models]
        )
        print("{:.3f} {:.3f} {:.3f}".format(*results[-1]), flush=True)
    gains = np.array(results) @ (0, 1, -1)
    print("{:.3f} {:.3f} {:.3f} on average".format(*np.mean(results, axis=0)))
    error = gains.std() / np.sqrt(max(1, len(gains) - 1))
    print(f"Review gains {gains.mean():+.3f} over chance, with a standard error of {error:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
