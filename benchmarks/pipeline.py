"""The real pipeline's rate and its workers' memory, start-up excluded.

python benchmarks/pipeline.py IMAGES                  2 workers against two bare loops
python benchmarks/pipeline.py IMAGES --device cuda    every GPU and core of this machine
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from itertools import cycle, islice

import psutil
from scale import peak_megabytes

from saliency_core import load_model
from saliency_core.inputs.sources import list_pictures
from saliency_flows.cluster.backends import WORKER_ENVIRONMENT
from saliency_flows.cluster.handle import Cluster
from saliency_flows.mode import run_directly


def bare_loop(urls):
    model = load_model("default", "cpu")
    model.predict(urls[0])
    start = time.perf_counter()
    for url in urls:
        model.predict(url)
    return len(urls) / (time.perf_counter() - start)


def bare_rate(photos):
    os.environ.update(WORKER_ENVIRONMENT)
    urls = [photo.url for photo in photos]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return sum(pool.map(bare_loop, [urls[::2], urls[1::2]], chunksize=1))


def pipeline_rate(photos, cluster):
    run_directly()
    from saliency_flows.predict import predict

    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        assert predict(photos, out, cluster=cluster).computed == len(photos)
        return len(photos) / (time.perf_counter() - start)


def worker_peak():
    family = psutil.Process().children(recursive=True)
    return max(
        peak_megabytes(one.pid) for one in family if "--multiprocessing-fork" in one.cmdline()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--photos", type=int, help="300 on the CPU and 20,000 on a GPU")
    given = parser.parse_args()
    on_cpu = given.device == "cpu"
    count = given.photos or (300 if on_cpu else 20_000)
    repeated = enumerate(islice(cycle(list_pictures(given.images)), count))
    photos = [photo._replace(name=f"{number}-{photo.name}") for number, photo in repeated]
    with Cluster(workers=2 if on_cpu else None, device=given.device) as cluster:
        pipeline_rate(photos[: count // 10], cluster)
        print(f"a worker's peak after {count // 10:,} photos: {worker_peak():.0f} MB")
        rate = pipeline_rate(photos, cluster)
        print(f"a worker's peak after {count:,} more: {worker_peak():.0f} MB")
    print(f"pipeline: {rate:.2f} photos a second")
    if on_cpu:
        bare = bare_rate(photos)
        print(f"two bare loops: {bare:.2f} photos a second; the pipeline has {rate / bare:.1%}")


if __name__ == "__main__":
    main()
