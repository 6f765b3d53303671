"""Time and peak memory of whole commands.

python benchmarks/commands.py                     start-up, and photos of 12 and 50 megapixels
python benchmarks/commands.py train DATASET ...   any `saliency` command, with its workers
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from PIL import Image
from skimage import data

SALIENCY = Path(sys.executable).with_name("saliency")


def measured(*command, quiet=True):
    """Seconds, and the highest sum of its processes' resident memory, in MB."""
    start, peak = time.perf_counter(), 0
    output = subprocess.DEVNULL if quiet else None
    process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output)
    while True:
        with suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(each.memory_info().rss for each in family))
        with suppress(psutil.TimeoutExpired):
            assert process.wait(0.05 if quiet else 1) == 0
            return time.perf_counter() - start, peak / 1e6


def show(title, figures):
    print("{:<22}{:8.2f} s {:7.0f} MB".format(title, *figures), flush=True)


def main(scratch):
    show("saliency --help", min(measured(SALIENCY, "--help") for _ in range(3)))
    show("import torch", min(measured(sys.executable, "-c", "import torch") for _ in range(3)))
    for size in ((400, 300), (4000, 3000), (8160, 6120)):
        photo = scratch / f"{size[0]}.jpg"
        Image.fromarray(data.astronaut()).resize(size).save(photo, quality=90)
        runs = [measured(SALIENCY, "predict", photo, "--out", f"{photo}-{n}") for n in range(2)]
        show("one photo, {}×{}".format(*size), min(runs))


if __name__ == "__main__":
    if sys.argv[1:]:
        show(f"saliency {sys.argv[1]}", measured(SALIENCY, *sys.argv[1:], quiet=False))
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(folder))
