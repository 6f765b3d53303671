"""How many photos a second one driver can feed: python benchmarks/feeding.py [PHOTOS]

`predict` plans, dispatches, counts, folds the ledger and publishes as in any run of `default`, with
30 ms on each of its storage requests. The 200 workers wait for three such requests a shard, and
answer with made-up records. Exits with 1 below 20,000 photos a second.
"""

import functools
import sys
import tempfile
import time

import pyarrow.compute as pc
from simulated import simulated_cluster

from saliency_core.inputs.entries import Entry
from saliency_core.io import files
from saliency_core.io.batches import batched
from saliency_core.ledger.ledger import Commit
from saliency_core.ledger.records import Record, pack, to_table, unpack
from saliency_flows.cluster.handle import Cluster
from saliency_flows.mode import run_directly
from saliency_flows.tasks.counts import Counts
from saliency_flows.tasks.predict import Finished, PhotosJob

LATENCY = 0.03


@functools.cache
def like(count, run):
    row = {"path": "x", "status": "ok", "width": 640, "height": 480, "salient_share": 0.2}
    row |= {"objects": 1, "touches_border": False, "confidence": 0.9, "model": "default"}
    made = {"digest": "0" * 32, "outputs": {"maps/x.png": ["0" * 32]}, "succeeded": 1}
    return to_table([Record("", "", result=row, **made)] * count, run)


def answer(job, shard, work):
    time.sleep(3 * LATENCY)
    names = unpack(shard.rows)["name"]
    rows = like(shard.size, job.permit.run).set_column(0, "input", names)
    slots = pc.bit_wise_and(pc.utf8_slice_codeunits(names, 0, 9).cast("int32"), 0xFFFF)
    rows = rows.set_column(rows.schema.get_field_index("slot"), "slot", slots.cast("int32"))
    counts = Counts(done=shard.size, computed=shard.size)
    return Finished(Commit(pack(rows), ("claims", "records")), counts)


def pretend():
    PhotosJob.run = answer
    PhotosJob.check = PhotosJob.check_deep = lambda _: None


def slowly(function):
    def call(*arguments):
        time.sleep(LATENCY)
        return function(*arguments)

    return call


def main(count):
    run_directly()
    from saliency_core.reports import predict_report as report
    from saliency_flows.predict import predict

    for name in ("read_bytes", "write_bytes", "stat", "remove"):
        setattr(files, name, slowly(getattr(files, name)))
    files.remove_all = lambda doomed: [time.sleep(LATENCY) for _ in batched(doomed, 1000)]
    report.Gallery.consider = lambda *_: None  # there are no pictures to show
    marks = []
    with (
        simulated_cluster(200, 0, pretend) as (address, scheduler),
        Cluster(address, device="cpu") as cluster,
        tempfile.TemporaryDirectory() as out,
    ):

        def mark(_, done, total):
            if done in (0, total):
                marks.append(
                    (time.monotonic(), time.process_time(), sum(scheduler.cpu_times()[:2]))
                )

        cluster.on_progress = mark
        photos = [Entry(f"{n:09d}.jpg", f"/{n:09d}.jpg", 20_000, "1") for n in range(count)]
        assert predict(photos, out, cluster=cluster).computed == count
    wall, driver, scheduling = (count / (end - start) for start, end in zip(*marks, strict=True))
    print(f"{wall:,.0f} photos a second, with the scheduler and the workers on this machine too")
    print(f"A second of CPU feeds {driver:,.0f} in the driver, {scheduling:,.0f} in the scheduler")
    sys.exit(wall < 20_000)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 600_000)
