"""Peak memory against the size of the corpus: python benchmarks/scale.py [PHOTOS ...]

Runs the real command on 100,000 and 1,000,000 tiny photos, and times a rerun of the first against a
bare walk of its files. It needs Linux, and about 5 GB in TMPDIR. Exits with 1 if the driver or the
scheduler grows by more than a quarter, or the rerun takes more than 4 walks.
"""

import os
import re
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image

from saliency_flows.mode import run_directly

PER_FOLDER = 1000


def peak_megabytes(pid="self"):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def make_photos(folder):
    from skimage import data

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
    """The peak of each kind of process."""
    program = Path(sys.executable).with_name("saliency")
    command = [program, "predict", corpus, "--out", out, "--model", "hs", "--workers", "2"]
    peaks = defaultdict(float)
    driver = psutil.Popen(command)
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
    return peaks


def bare_walk(folder):
    for entry in os.scandir(folder):
        bare_walk(entry.path) if entry.is_dir() else entry.stat()


def least_cpu_seconds(call):
    def once():
        start = time.process_time()
        call()
        return time.process_time() - start

    return min(once() for _ in range(4))


def rerun_in_walks(corpus, out):
    run_directly()
    from saliency_flows.predict import predict

    def rerun():
        assert not predict(corpus, out, model="hs").computed

    ours = least_cpu_seconds(rerun)
    bare = least_cpu_seconds(lambda: (bare_walk(corpus), bare_walk(out / "maps")))
    print(f"  again, with nothing new: {ours:.2f} s of CPU, or {ours / bare:.1f} bare walks")
    return ours / bare


def main(root, counts):
    make_photos(photos := root / "photos")
    peaks, walks = [], 0
    for count in counts:
        corpus, out = repeat(photos, root / f"corpus-{count}", count), root / f"out-{count}"
        start = time.monotonic()
        peaks.append(run(corpus, out))
        shown = ", ".join(f"{role} {megabytes:.0f} MB" for role, megabytes in peaks[-1].items())
        state = sum(path.stat().st_size for path in (out / ".saliency").rglob("*")) / count
        print(f"{count:,} photos: {shown}, {time.monotonic() - start:.0f} s", flush=True)
        print(f"  {state:.0f} bytes of state a photo", flush=True)
        walks = walks or rerun_in_walks(corpus, out)
    growth = max(peaks[-1][role] / peaks[0][role] for role in ("driver", "scheduler"))
    print(f"The larger growth of the driver and the scheduler: {growth:.2f} times")
    return growth > 1.25 or walks > 4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), [int(each) for each in sys.argv[1:]] or [100_000, 1_000_000]))
