"""How busy Dask keeps 12 CPU and 2 GPU workers: python benchmarks/routing.py

The three tasks of a batch sleep, for times that would keep every worker busy. Exits with 1 below
90% of that ideal rate.
"""

import sys
import time
from collections import Counter

from distributed import get_worker
from simulated import simulated_cluster

from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import FirstStep, PhotoJob

CPUS, GPUS, BATCHES = 12, 2, 300
TREES, BACKBONE, CONTRASTS = 0.6, 0.2, 0.6


class Sleeping(PhotoJob):
    label = "Sleeping"
    uses_backbone = True

    def read(self, shard):
        return shard

    def name(self, item):
        return str(item)

    def segment(self, item):
        time.sleep(TREES)
        return FirstStep(True, get_worker().name, 1)

    def backbone(self, inputs, device):
        time.sleep(BACKBONE)
        return [(cpu, get_worker().name) for cpu in inputs]

    def finish(self, item, kept, deep):
        time.sleep(CONTRASTS)
        return deep[1], deep[0] == get_worker().name

    def commit(self, shard, outcomes):
        return next(iter(outcomes))[1]


def pretend():
    from saliency_core.features import device

    device.usable_gpus = lambda: device.Gpus([0], "")


def main():
    with simulated_cluster(CPUS, GPUS, pretend) as (address, _), Cluster(address) as cluster:
        start = []
        cluster.on_progress = lambda *_: start or start.append(time.monotonic())
        results = list(cluster.map(Sleeping(), ([number] for number in range(BATCHES)), BATCHES))
        seconds = time.monotonic() - start[0]
    ideal = BATCHES * max((TREES + CONTRASTS) / CPUS, BACKBONE / GPUS)
    print(f"{ideal / seconds:.0%} of the ideal rate")
    print(f"batches on each GPU: {sorted(Counter(gpu for gpu, _ in results).values())}")
    print(f"contrasts that ran where their trees lay: {sum(same for _, same in results)}")
    sys.exit(ideal / seconds < 0.9)


if __name__ == "__main__":
    main()
