"""What crops and labels cost after a scan, and the memory of a large export.

python benchmarks/labels.py PHOTOS [MODEL]    in CPU time, as shares of the scan
python benchmarks/labels.py 1000000           one photo's record, so many times over
"""

import resource
import sys
import tempfile
import time
from dataclasses import replace
from multiprocessing import Process
from pathlib import Path

import pyarrow.parquet as pq
from in_process import InProcess
from PIL import Image
from skimage import data

from saliency_core.io.batches import batched
from saliency_core.io.parts import from_parquet, list_parts, to_parquet, write_part
from saliency_core.ledger import records
from saliency_core.ledger.ledger import ledger_folder
from saliency_core.rendering import results
from saliency_flows.export_labels import export_labels
from saliency_flows.predict import predict
from saliency_flows.tasks.labels import LabelsJob


def timed(flow, *arguments, **options):
    started = time.process_time()
    flow(*arguments, cluster=InProcess(), **options)
    return time.process_time() - started


def costs(folder, photos, model="default"):
    out, crops = folder / "out", {"save": "crop,crop-mask", "size": 256}
    scan = timed(predict, photos, out, model=model, options={"save": "none"})
    print(f"The scan: {scan:.1f} s")
    print(f"Crops with their masks: {timed(predict, photos, out, options=crops) / scan:.1%}")
    for form in ("coco", "yolo"):
        print(
            f"Labels as {form}: {timed(export_labels, out, folder / form, format=form) / scan:.1%}"
        )


def fill(folder, count):
    """Write an output folder with one photo's record, under so many names."""
    Image.fromarray(data.astronaut()).reduce(2).save(photo := folder / "a.jpg")
    predict(photo, out := folder / "out", model="hs", options={"save": "none"}, cluster=InProcess())
    part = next(x for x in list_parts(ledger_folder(str(out))) if x.kind == "records")
    record = records.from_row(from_parquet(part.read()).to_pylist()[0])
    for number, names in enumerate(batched((f"p/{n:09d}" for n in range(1, count)), 32_768)):
        rows = [record.result | {"path": f"{name}.jpg"} for name in names]
        copies = (replace(record, input=x["path"], stem=x["path"][:-4], result=x) for x in rows)
        write_part(ledger_folder(str(out)), 1, "records", to_parquet(records.to_table(copies, 1)))
        pq.write_table(results.to_table(rows), out / f"results/{number}.parquet")


def memory(folder, count):
    """The driver's peak. Workers are simulated: every photo gets the labels of the first."""
    # Another process makes the folder, so that its memory does not count.
    (filling := Process(target=fill, args=(folder, count))).start()
    filling.join()
    photo, out = folder / "a.jpg", folder / "out"
    real, made = LabelsJob._labelled, []

    def simulated(job, item):
        made.extend(
            () if made else [real(job, item._replace(place=item.place._replace(photo=str(photo))))]
        )
        return made[0]

    LabelsJob._labelled = simulated
    seconds = timed(export_labels, out, folder / "labels.json", format="coco")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{count:,} photos: {seconds:.0f} s, and {peak} MB at most")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1].isdigit():
            memory(Path(scratch), int(sys.argv[1]))
        else:
            costs(Path(scratch), *sys.argv[1:])
