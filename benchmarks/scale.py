"""Peak memory against the size of the corpus: python benchmarks/scale.py [SCRATCH_FOLDER]

Runs the real command on 10,000 and 100,000 tiny photos, and plans a list of a million and 2,000
tars. It needs about 1.5 GB of disk, and Linux.
"""

import io
import multiprocessing
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
from PIL import Image
from skimage import data

PER_FOLDER = 1000
MILLION = 1000 * PER_FOLDER


def peak_megabytes(pid="self"):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def make_photos(folder):
    folder.mkdir()
    cat = data.chelsea()
    for number in range(PER_FOLDER):
        left, top = 11 * (number % 40), 11 * (number // 40)
        Image.fromarray(cat[top : top + 16, left : left + 16]).save(folder / f"{number:04d}.jpg")


def repeat(photos, folder, count):
    """A corpus of links to one folder. Each photo is listed, read and predicted by itself."""
    folder.mkdir(parents=True)
    for number in range(count // PER_FOLDER):
        (folder / f"{number:04d}").symlink_to(photos)
    return folder


def run(corpus, out):
    """The peak of each kind of process, and the seconds taken."""
    program = Path(sys.executable).with_name("saliency")
    command = [program, "predict", corpus, "--out", out, "--model", "hs", "--workers", "2"]
    start, peaks = time.monotonic(), defaultdict(float)
    driver = psutil.Popen(command, stderr=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.Error, OSError, TypeError):  # a process has just ended
            for process in (driver, *driver.children(recursive=True)):
                words = process.cmdline()
                if role := (
                    (process == driver and "driver")
                    or ("saliency_flows.cluster.host" in words and "scheduler")
                    or ("--multiprocessing-fork" in words and "worker")
                ):
                    peaks[role] = max(peaks[role], peak_megabytes(process.pid))
        time.sleep(0.2)
    assert driver.returncode == 0
    shown = ", ".join(f"{role} {megabytes:.0f} MB" for role, megabytes in peaks.items())
    return f"{shown}, {time.monotonic() - start:.0f} s"


def plan(title, source, out, pretend_done_like=None):
    """Do what the driver does, with no worker. Only this process's peak is reported."""
    from saliency_core import load_model
    from saliency_core.inputs.content import sighting
    from saliency_core.inputs.sources import list_inputs
    from saliency_core.io.batches import batched
    from saliency_core.io.lease import Lease
    from saliency_core.ledger.planning import Plan
    from saliency_core.ledger.publishing import publish
    from saliency_core.rendering.options import OutputOptions

    def planned(source, lease):
        model = load_model("hs").id
        return Plan(list_inputs(source), lease, model=model, options=OutputOptions())

    def copied(task):
        record = real[task.entry.name[-8:]]
        outputs = {f"maps/{task.record.stem}.png": digests for digests in record.outputs.values()}
        row = record.row | {"path": task.entry.name, "map": next(iter(outputs))}
        seen = sighting(task.entry)
        return replace(record, stem=task.record.stem, sighting=seen, outputs=outputs, row=row)

    start = time.process_time()
    with Lease(out) as lease:
        made = planned(source, lease)
        pending = sum(1 for tars in (False, True) for _ in made.tasks(tars))
        seconds = time.process_time() - start
        print(f"{title}: {pending:,} pending, {peak_megabytes():.0f} MB, {seconds:.0f} s of CPU")
        if pretend_done_like:
            with Lease(pretend_done_like[1]) as other:
                done = planned(pretend_done_like[0], other).records()
                real = {entry.name[-8:]: record for entry, record in done}
            for batch in batched(made.tasks(False), 2000):
                made.commit({task.entry.name: copied(task) for task in batch})
            publish(made, "report.html")
            print(f"  with every entry committed and published: {peak_megabytes():.0f} MB")


def in_fresh_process(*arguments):
    process = multiprocessing.get_context("spawn").Process(target=plan, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def main(root):
    make_photos(photos := root / "photos")
    for count in (10_000, 100_000):
        corpus = repeat(photos, root / f"corpus-{count}", count)
        print(f"{count:,} photos: {run(corpus, root / f'out-{count}')}", flush=True)
    print(f"  again, with nothing new: {run(corpus, root / f'out-{count}')}", flush=True)

    listing = repeat(photos, root / "million", MILLION) / "list.txt"
    with listing.open("w") as file:
        for number in range(MILLION):
            print("{:04d}/{:04d}.jpg".format(*divmod(number, PER_FOLDER)), file=file)
    repeat(root / "out-10000/maps/0000", root / "out-million/maps", MILLION)
    example = root / "corpus-10000", root / "out-10000"
    in_fresh_process("A list of a million", listing, root / "out-million", example)
    in_fresh_process("The same list, all done", listing, root / "out-million")

    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.add(photos / "0000.jpg", "0000.jpg")
    (root / "tars").mkdir()
    for number in range(2000):
        (root / f"tars/{number:05d}.tar").write_bytes(content.getvalue())
    in_fresh_process("2,000 tars", root / "tars", root / "out-tars")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        main(Path(scratch).absolute())
