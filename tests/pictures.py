"""Pictures and tars made on the spot."""

import io
import json
import tarfile

import numpy as np
from PIL import Image, ImageDraw


def scene(width=96, height=64):
    """A red disc left of centre on a blue slope. No turn or flip gives the same picture."""
    pixels = np.full((height, width, 3), (40, 90, 0), np.uint8)
    pixels[..., 2] = np.linspace(120, 220, width)
    pixels[disc(width, height)] = (220, 40, 30)
    return Image.fromarray(pixels)


def disc(width=96, height=64):
    mask = Image.new("1", (width, height))
    ImageDraw.Draw(mask).circle((0.38 * width, 0.42 * height), min(width, height) / 4, fill=1)
    return np.asarray(mask.convert("L")) > 0


def saved(picture, format="PNG", **settings):
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(picture)
    file = io.BytesIO()
    picture.save(file, format, **settings)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def write_files(folder, contents):
    """From a dict of names and bytes, or from names alone, which all get one small JPEG."""
    if not isinstance(contents, dict):
        contents = dict.fromkeys(contents, saved(scene(), "JPEG"))
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def tar_of(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def members_of(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def padded_sample(key, picture, side=128, quality=95):
    """The three members that img2dataset writes for a picture, with its default resizing."""
    size = [max(1, round(length * side / max(picture.size))) for length in picture.size]
    square = Image.new("RGB", (side, side), "white")
    square.paste(picture.resize(size), ((side - size[0]) // 2, (side - size[1]) // 2))
    metadata = {"key": key, "original_width": picture.width, "original_height": picture.height}
    return {
        f"{key}.jpg": saved(square, "JPEG", quality=quality),
        f"{key}.json": json.dumps(metadata).encode(),
        f"{key}.txt": f"caption of {key} ✓".encode(),
    }
