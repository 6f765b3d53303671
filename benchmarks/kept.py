"""What a scan costs and keeps, and what rendering from it costs, through the command.

    python benchmarks/kept.py PHOTOS

Times are the CPU time of every process of the command, start-up included. Exits with 1 if rendering
takes more than half as long as the scan.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq

MOST_SHARE = 0.5


def cpu_seconds(*arguments):
    """Sampled, since workers are not children that the command waits for."""
    command = [Path(sys.executable).with_name("saliency"), "predict", *arguments, "--workers", "1"]
    run, seconds = psutil.Popen(command, stderr=subprocess.DEVNULL), {}
    while run.poll() is None:
        with suppress(psutil.Error):
            for process in (run, *run.children(recursive=True)):
                seconds[process.pid] = sum(process.cpu_times()[:2])
        time.sleep(0.1)
    if run.returncode:
        sys.exit(f"predict ended with {run.returncode}.")
    return sum(seconds.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos")
    photos = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as out:
        scan = cpu_seconds(photos, "--out", out, "--save", "none")
        render = cpu_seconds(photos, "--out", out, "--save", "cutout,crop")
        state = Path(out, ".saliency")
        places = [
            x for part in state.glob("ledger/*") for x in pq.read_table(part)["kept"].to_pylist()
        ]
        sizes = [int(place.rpartition(":")[2]) for place in set(places) if place]
        files = len([*state.glob("kept/*")])
    print(f"{len(sizes):,} predictions in {files} files")
    print(f"  {sum(sizes) / len(sizes):,.0f} bytes each, and at most {max(sizes):,}")
    print(f"Scan {scan:.1f} s; cut-outs and crops {render:.1f} s, which is {render / scan:.0%}")
    sys.exit(render > MOST_SHARE * scan)


if __name__ == "__main__":
    main()
