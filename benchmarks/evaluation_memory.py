"""How the peak memory of `saliency evaluate`'s driver grows with the pairs. For Linux.

    python benchmarks/evaluation_memory.py FOLDER 20000 1000000

The pairs are 16x16 PNGs, in links to one folder of a thousand. Each size is scored on two workers,
and with --again once more, with nothing changed. Exits with 1 above 400 bytes a pair.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

MOST_BYTES_A_PAIR = 400
IN_A_FOLDER = 1000
# The driver reports its own peak, since that of a child process includes its workers'.
DRIVER = """import atexit, pathlib
from saliency_flows.cli.app import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
main()"""


def write_pairs(folder, count):
    rng = np.random.default_rng(0)
    for kind in ("maps", "masks"):
        (folder / "files" / kind).mkdir(parents=True)
        (folder / kind).mkdir()
        for number in range(count // IN_A_FOLDER):
            (folder / kind / f"{number:05d}").symlink_to(folder / "files" / kind)
    for number in range(IN_A_FOLDER):
        mask = np.zeros((16, 16), np.uint8)
        mask[rng.integers(1, 7) : 12, rng.integers(1, 7) : 13] = 255
        saliency = mask // 2 + rng.integers(0, 128, mask.shape, np.uint8)
        for kind, pixels in ("maps", saliency), ("masks", mask):
            Image.fromarray(pixels).save(folder / "files" / kind / f"photo-{number:06d}.png")


def peak_bytes(folder):
    given = ["evaluate", folder / "maps", folder / "masks", "--out", folder / "out", "--workers=2"]
    done = subprocess.run(
        [sys.executable, "-c", DRIVER, *given], stdout=subprocess.PIPE, check=True
    )
    return 1024 * int(done.stdout.split(b"VmHWM:")[1].split()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("few", type=int)
    parser.add_argument("many", type=int)
    parser.add_argument("--again", action="store_true")
    given = parser.parse_args()
    peaks, runs = {}, ["first", "again"][: 1 + given.again]
    for count in (given.few, given.many):
        write_pairs(folder := given.folder.resolve() / str(count), count)
        for run in runs:
            start = time.monotonic()
            peaks[count, run] = peak = peak_bytes(folder)
            seconds = time.monotonic() - start
            print(f"{count:>9,} pairs, {run}: {peak / 1e6:.0f} MB, {seconds:.0f} s", flush=True)
    growth = max(peaks[given.many, run] - peaks[given.few, run] for run in runs)
    growth /= given.many - given.few
    print(f"growth: {growth:.0f} bytes a pair")
    sys.exit(growth > MOST_BYTES_A_PAIR)


if __name__ == "__main__":
    main()
