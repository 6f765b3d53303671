"""Small corpora of real photos, and ways to compare what runs made of them."""

import io
import tarfile
from functools import cache
from pathlib import Path

from PIL import Image
from skimage import data

from saliency_core.rendering.results import read_results
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Work


class InProcess(Cluster):
    """Runs every job here, in shards of three, where a test's patches reach it."""

    def shard_size(self, job, total):
        return 3

    def _start(self, job, shards, *_):
        return "cpu, in this process", ((x, x.job.run(x.shard, Work())) for x in shards if x)


@cache
def photo(number, kind="JPEG"):
    """A small crop of a real photo. Each number gives another picture."""
    left, top = 17 * number % 330, 29 * number % 190
    picture = Image.fromarray(_cat()[top : top + 96, left : left + 120])
    file = io.BytesIO()
    picture.save(file, kind)
    return file.getvalue()


_cat = cache(data.chelsea)


def put(folder, contents):
    for name, content in contents.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder


def numbered(count):
    return {f"{number:03d}.jpg": photo(number) for number in range(count)}


def tar_of(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def outputs(out):
    """Every picture and tar below an output folder, half-written ones included."""
    paths = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
    ours = (".saliency/", "results/results", "report.html")
    return {name: path.read_bytes() for name, path in paths.items() if not name.startswith(ours)}


def identities(out):
    """Changes for a file that is written again, even with the same content."""
    return {
        name: ((out / name).stat().st_ino, (out / name).stat().st_mtime_ns) for name in outputs(out)
    }


def rows(out):
    table = [row for batch in read_results(out) for row in batch.to_pylist()]
    by_path = {row["path"]: row for row in table}
    assert len(by_path) == len(table)
    return by_path
