"""Training's peak memory and its rate of steps, on stores of any size, made from a few photos.

python benchmarks/training.py DATASET STORE WORK 2000 10000

DATASET is extracted into STORE once, with `default`. For each count, WORK gets a dataset of so many
pairs and a real store of copies of those arrays. Then `saliency train` runs on them, with heads of
few steps: memory does not depend on their number. Last, a head is trained in turns on batches
from that store, whose files are first dropped from the page cache, and on batches from memory.
"""

import itertools
import json
import os
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from commands import SALIENCY, measured
from in_process import InProcess

from saliency_core.feature_store.catalogue import Catalogue, StoredShard, as_entries
from saliency_core.feature_store.shards import listing_digest
from saliency_core.features.head import TokenHead
from saliency_core.inputs.pairs import find_pairs
from saliency_core.io.digests import digest_of
from saliency_core.io.lease import Lease
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training.batches import BATCH, batches
from saliency_core.training.token_head import _optimiser, _step, single_threads
from saliency_flows.steps.training_set import TrainingSet

RECIPE = load_recipe()
DIGEST = Extractor(RECIPE, "cpu").digest
FEW_STEPS = "token_score = { epochs = 0, min_steps = 20 }\nregressor = { trees = 5 }\n"
TURNS, STEPS_A_TURN = 5, 20


def originals(dataset, store):
    """Each shard of the dataset's features, with its pairs by their digests."""
    pairs = {digest_of(Path(x.image.url).read_bytes()): x for x in find_pairs(dataset).pairs}
    TrainingSet({"training": list(pairs.values())}, []).extract(
        store, RECIPE, InProcess(device="cpu")
    )
    with Lease(store) as lease:
        stored = Catalogue(lease, DIGEST).by_photo()
    shards = {}
    for digest, pair in pairs.items():
        shards.setdefault(stored[digest].url, {})[digest] = pair
    return shards


def copies(shards, work):
    """Adds a copy of a shard and of its pairs each time it is resumed, and gives their count."""
    for folder in ("images", "masks"):
        (work / "set" / folder).mkdir(parents=True)
    count = 0
    for number, (url, pairs) in enumerate(itertools.cycle(shards.items())):
        with Lease(work / "store") as lease:
            catalogue = Catalogue(lease, DIGEST)
            copy = shutil.copytree(url, Path(catalogue.folder, f"{number:016x}.zarr"))
            group = json.loads((copy / "zarr.json").read_bytes())
            places, renamed = group["attributes"]["photos"], {}
            for digest, pair in pairs.items():
                # What follows the end of a JPEG makes it another file, with the same pixels.
                photo = Path(pair.image.url).read_bytes() + b"%d" % (count := count + 1)
                (work / f"set/images/{count}.jpg").write_bytes(photo)
                shutil.copyfile(pair.mask.url, work / f"set/masks/{count}.png")
                renamed[digest_of(photo)] = places[digest]
            group["attributes"]["photos"] = renamed
            (copy / "zarr.json").write_bytes(metadata := json.dumps(group).encode())
            digests = digest_of(metadata), listing_digest(str(copy))
            shard = StoredShard(str(copy), *digests, dict.fromkeys(renamed, True))
            catalogue.journal.commit(as_entries([shard]))
        yield count


def step_rates(work):
    """The rate from the store as a share of that from memory, in wall time and in CPU time."""
    pairs = find_pairs(work / "set").pairs
    chosen = TrainingSet({"training": pairs[:: len(pairs) // 800], "validation": pairs[:1]}, [])
    features = chosen.extract(work / "store", RECIPE, InProcess(device="cpu")).features
    stored = chosen.samples("training", features)
    held = [SimpleNamespace(for_head=itertools.repeat(view.for_head()).__next__) for view in stored]
    os.sync()
    for path in (work / "store").rglob("c.*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    shape = RECIPE.token_score
    head = TokenHead(len(held[0].for_head().scales), shape.width, shape.depth, shape.fine_width)
    optimiser, seconds = _optimiser(head), np.zeros((2, 2))

    def take(views, steps):
        start = np.array([time.perf_counter(), time.process_time()])
        for batch in batches(views, 0, steps):
            _step(head, optimiser, 1e-3, batch, "cpu")
        return (time.perf_counter(), time.process_time()) - start

    assert len(stored) >= TURNS * STEPS_A_TURN * BATCH  # so no view is read twice
    with single_threads(1) as pool:
        pool.submit(take, held, range(3)).result()
        for turn, source in itertools.product(range(TURNS), range(2)):
            steps = range(turn * STEPS_A_TURN, (turn + 1) * STEPS_A_TURN)
            seconds[source] += pool.submit(take, (held, stored)[source], steps).result()
    return seconds[0] / seconds[1]


def main(dataset, store, work, *counts):
    work = Path(work).absolute()
    growing = copies(originals(dataset, store), work)
    work.mkdir(parents=True)
    (work / "few-steps.toml").write_text(FEW_STEPS)
    options = (
        "--store",
        work / "store",
        "--recipe",
        work / "few-steps.toml",
        "--out",
        work / "model",
    )
    for wanted in map(int, counts):
        count = next(count for count in growing if count >= wanted)
        command = SALIENCY, "train", work / "set", *options, "--no-compare", "--device=cpu"
        seconds, peak = measured(*command, quiet=False)
        size = sum(path.stat().st_size for path in (work / "store").rglob("c.*"))
        print(f"{count} pairs, {size / 1e9:.1f} GB: {seconds:.0f} s, {peak:.0f} MB", flush=True)
    print(
        "Of the rate from memory: {:.0%} in wall time, {:.0%} in CPU time".format(*step_rates(work))
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
