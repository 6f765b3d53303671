"""Makes `format-1/` with release 0.1.0 (commit 6c61822), or `format-2/` with 0.2.0 (025cd82).

    git worktree add RELEASE 6c61822
    PYTHONPATH=RELEASE:RELEASE/flows python tests/released/make.py 1

The folders stand for what users have on their disks: never make one again with a later release.
The photos are scikit-image's samples, and each mask is an ellipse round the subject.
"""

import io
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps
from skimage import data

FORMAT = int(sys.argv[1])
HERE = Path(tempfile.gettempdir(), f"format-{FORMAT}")
"""Format 2 notes where its corpus lay, so it is made outside the checkout."""
SUBJECTS = {
    "astronaut": (0.05, 0.03, 0.72, 1.0),
    "chelsea": (0.1, 0.0, 0.85, 1.0),
    "coffee": (0.12, 0.04, 0.8, 0.97),
    "rocket": (0.45, 0.28, 0.56, 0.97),
    "camera": (0.0, 0.12, 0.6, 1.0),
}
RECIPE = """\
name = "tiny"

[regions]
pixels = 4000
leaves = 16

[backbone]
size = 56

[token_score]
width = 8
depth = 1
epochs = 1
min_steps = 150

[regressor]
trees = 10
"""
EXPERIMENT = """\
out = "experiment"

[train]
dataset = "inputs/train"
recipe = "recipe.toml"

[test]
held = "inputs/test"

[predict]
images = "inputs/nightly"
save = ["map", "crop"]
"""


def pair(subject, variant=0):
    """A photo and its mask. Each variant is another part of the picture, every other mirrored."""
    photo = Image.fromarray(getattr(data, subject)()).convert("RGB")
    width, height = photo.size
    mask = Image.new("L", photo.size)
    box = [share * side for share, side in zip(SUBJECTS[subject], photo.size * 2, strict=True)]
    ImageDraw.Draw(mask).ellipse(box, fill=255)
    part = (0.05 * variant * width, 0, width, (1 - 0.04 * variant) * height)
    photo = photo.resize((96, 72), box=part)
    mask = mask.resize((96, 72), Image.Resampling.NEAREST, box=part)
    return (ImageOps.mirror(photo), ImageOps.mirror(mask)) if variant % 2 else (photo, mask)


def encoded(picture, kind="JPEG"):
    file = io.BytesIO()
    picture.save(file, kind)
    return file.getvalue()


def photo(subject, variant=0, kind="JPEG"):
    return encoded(pair(subject, variant)[0], kind)


def tar_of(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def put(name, content):
    (HERE / name).parent.mkdir(parents=True, exist_ok=True)
    (HERE / name).write_bytes(content)


def saliency(arguments, status=0):
    program = [sys.executable, "-c", "from saliency_flows.cli.app import main; main()"]
    done = subprocess.run([*program, *arguments.split(), "--workers", "1"], cwd=HERE)
    assert done.returncode == status, arguments


def hide_host():
    """The one change to what the release wrote."""
    for path in HERE.rglob("holder.json"):
        path.write_text(path.read_text().replace(f" on {socket.gethostname()}", " on a-host"))


def add_format_2():
    """Corrections, a Parquet corpus, a tar that a limit left half done, and graded masks."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    put("inputs/mixed/a.jpg", photo("coffee", 2))
    put("inputs/mixed/b.jpg", photo("rocket", 2))
    cells = [{"bytes": photo("camera", n), "path": f"{n}.jpg"} for n in range(2)]
    pq.write_table(pa.table({"image": cells}), HERE / "inputs/mixed/p.parquet")
    put("inputs/fix/a.png", encoded(pair("coffee", 2)[1], "PNG"))
    saliency(
        "predict inputs/mixed --out corrected --model fast --save mask --corrections inputs/fix"
    )
    put("inputs/shards/t.tar", tar_of({f"{n}.jpg": photo("chelsea", n) for n in range(4)}))
    saliency("predict inputs/shards --out half-done --model hs --limit 2")

    for number, tone in enumerate((0, 43, 85)):
        mask = pair("rocket", number)[1]
        put(f"inputs/graded/maps/{number}.png", encoded(mask, "PNG"))
        mask.paste(tone, (2, 2, 22, 22))
        put(f"inputs/graded/masks/{number}.png", encoded(mask, "PNG"))
    saliency("evaluate inputs/graded/maps inputs/graded/masks --out graded")
    saliency("test inputs/test --model hs --out tested")


def main():
    shutil.rmtree(HERE, ignore_errors=True)
    for subject in SUBJECTS:
        dataset = "test" if subject == "camera" else "train"
        for variant in range(3):
            picture, mask = pair(subject, variant)
            put(f"inputs/{dataset}/images/{subject}-{variant}.jpg", encoded(picture))
            put(f"inputs/{dataset}/masks/{subject}-{variant}.png", encoded(mask, "PNG"))
    put("inputs/nightly/cat.jpg", photo("chelsea", 4))
    put("inputs/nightly/cup.jpg", photo("coffee", 4))
    put("recipe.toml", RECIPE.encode())
    put("experiment.toml", EXPERIMENT.encode())

    predict = "predict inputs/photos --out predictions --save map,mask,cutout,crop --aspect 4:5"
    put("inputs/photos/cat.jpg", photo("chelsea"))
    put("inputs/photos/cat.png", photo("chelsea", 1, "PNG"))  # its outputs need another name
    put("inputs/photos/trip/café.jpg", photo("coffee"))
    put("inputs/photos/edited.jpg", photo("rocket"))
    put("inputs/photos/broken.jpg", photo("astronaut")[:700])
    saliency(predict, status=3)
    put("inputs/photos/edited.jpg", photo("astronaut"))  # a later record replaces an earlier one
    put("inputs/photos/trip/camera.jpg", photo("camera"))
    samples = {"0.jpg": photo("coffee", 1), "0.txt": b"a cup", "1.jpg": photo("rocket", 1)[:700]}
    samples |= {"1.txt": b"cut short", "2.jpg": photo("chelsea", 2), "2.txt": b"a cat"}
    put("inputs/photos/shards/00000.tar", tar_of(samples))
    saliency(predict, status=3)

    saliency("train inputs/train --recipe recipe.toml --store store --out model")
    saliency("predict inputs/test/images --model model --out by-model")
    saliency("predict inputs/test/images --model hs --out by-hs")
    saliency("evaluate by-hs inputs/test/masks --images inputs/test/images --out evaluation")
    saliency("run experiment.toml")
    if FORMAT >= 2:
        add_format_2()
    hide_host()
    shutil.move(HERE, Path(__file__).parent)


if __name__ == "__main__":
    main()
