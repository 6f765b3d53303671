"""The peak memory of the largest process of `saliency predict`, on one very large photo.

    python benchmarks/memory.py DATASET [--sizes 14142x10607,16384x12288] [--turned] [--format jpg]

The photo is a real one, enlarged, with a mosaic of others laid faintly over it for detail.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil


def write_photo(dataset, size, turned, path):
    import cv2
    from PIL import Image

    from pictures import mosaic
    from saliency_core.inputs.pairs import find_pairs
    from saliency_core.inputs.photos import as_pixels

    pairs = find_pairs(dataset).pairs
    pixels = cv2.resize(as_pixels(pairs[0].image.url), size)
    cv2.addWeighted(pixels, 0.8, mosaic(pairs, *size), 0.2, 0, dst=pixels)
    tags = Image.Exif()
    tags[274] = 6 if turned else 1
    Image.fromarray(pixels).save(path, quality=90, compress_level=1, exif=tags.tobytes())


def peak_bytes(photo, save):
    """From the kernel's own high-water mark of each process, which misses no short peak."""
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("saliency"), "predict", photo, "--out", out]
        run = psutil.Popen(
            [*command, "--save", save], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        peak = 0
        while run.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for process in (run, *run.children(recursive=True)):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, 1024 * int(status.split("VmHWM:")[1].split()[0]))
            time.sleep(0.1)
        if run.returncode:
            sys.exit(run.stderr.read().decode())
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dataset")
    parser.add_argument("--sizes", default="400x300,14142x10607,16384x12288")
    parser.add_argument("--turned", action="store_true")
    parser.add_argument("--format", default="jpg")
    given = parser.parse_args()
    for size in given.sizes.split(","):
        with tempfile.TemporaryDirectory() as folder:
            photo = Path(folder) / f"photo.{given.format}"
            # In another process, since a child starts with its parent's high-water mark.
            with ProcessPoolExecutor(1) as pool:
                sides = tuple(map(int, size.split("x")))
                pool.submit(write_photo, given.dataset, sides, given.turned, photo).result()
            for save in "map", "map,mask,cutout,crop":
                peak, stored = peak_bytes(photo, save), photo.stat().st_size
                print(
                    f"{size}, a file of {stored / 1e6:.0f} MB, {save}: {peak / 1e9:.2f} GB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
