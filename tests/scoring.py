"""Small folders of maps and masks to score."""

import numpy as np
from PIL import Image

from saliency_flows.cluster.handle import Cluster
from saliency_flows.evaluate import evaluate


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_pairs(root, names="abcd", maps="maps", noise=140):
    """A box in each mask, and a noisy map of it. The same names always get the same masks."""
    for seed, name in enumerate(names):
        rng = np.random.default_rng(seed)
        mask = np.zeros((30, 40), np.uint8)
        top, left = rng.integers(0, 15, 2)
        mask[top : top + rng.integers(4, 15), left : left + rng.integers(4, 25)] = 255
        saliency = (mask > 0) * (255 - noise) + rng.random(mask.shape) * noise
        save(root / "masks" / f"{name}.png", mask)
        save(root / maps / f"{name}.png", saliency.astype(np.uint8))
    return root / maps, root / "masks"


def evaluated(*folders, **options):
    with Cluster() as cluster:
        return evaluate(*folders, cluster=cluster, **options).evaluation
