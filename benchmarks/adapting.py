"""What `train --from default` gains on unseen cars, and what it loses on other photos.

python benchmarks/adapting.py CARS OTHER_DATASET

Every second car trains and the others test, and then the other way round. A photo's name begins
with its car's, up to an underscore. OTHER_DATASET is scored with the second model.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from commands import SALIENCY, measured

from saliency_core.inputs.pairs import find_pairs
from saliency_flows.cluster.handle import Cluster
from saliency_flows.steps.scoring import score_model


def before_and_after(model, pairs):
    with Cluster(device="cpu") as cluster:
        return [score_model(each, pairs, cluster=cluster)["iou"] for each in ("default", model)]


def main(cars, other, scratch):
    pairs = find_pairs(cars).pairs
    names = sorted({pair.name.partition("_")[0] for pair in pairs})
    for half in range(2):
        seen = [pair for pair in pairs if pair.name.partition("_")[0] in names[half::2]]
        dataset, model = scratch / f"cars-{half}", scratch / f"model-{half}"
        for kind, folder in (("image", dataset / "images"), ("mask", dataset / "masks")):
            folder.mkdir(parents=True)
            for pair in seen:
                shutil.copy(getattr(pair, kind).url, folder)
        command = SALIENCY, "train", dataset, "--from", "default", "--out", model, "--device=cpu"
        seconds, _ = measured(*command, quiet=False)
        before, after = before_and_after(model, [pair for pair in pairs if pair not in seen])
        print(
            f"{len(seen)} pairs in {seconds:.0f} s. IoU on unseen cars: {before:.4f} to "
            f"{after:.4f}, which removes {(after - before) / (1 - before):.0%} of the error",
            flush=True,
        )
    print(
        "IoU on {}: {:.4f} to {:.4f}".format(
            other, *before_and_after(model, find_pairs(other).pairs)
        )
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(*sys.argv[1:], Path(folder))
