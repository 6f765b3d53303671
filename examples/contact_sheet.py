"""The README's picture, after `make run`:

python examples/contact_sheet.py runs/samples runs/predictions docs/samples.jpg
"""

import sys
from pathlib import Path

from PIL import Image, ImageOps

HEIGHT, GAP = 190, 6


def column(photo, out):
    pictures = (photo, *(out / kind / f"{photo.stem}.png" for kind in ("maps", "cutouts")))
    return [
        ImageOps.contain(Image.open(path).convert("RGBA"), (2 * HEIGHT, HEIGHT))
        for path in pictures
    ]


if __name__ == "__main__":
    photos, out, target = map(Path, sys.argv[1:])
    columns = [column(photo, out) for photo in sorted(photos.iterdir())]
    size = (sum(each[0].width + GAP for each in columns) - GAP, 3 * HEIGHT + 2 * GAP)
    sheet, left = Image.new("RGB", size, "white"), 0
    for pictures in columns:
        for row, picture in enumerate(pictures):
            sheet.paste(picture, (left, row * (HEIGHT + GAP)), picture)
        left += pictures[0].width + GAP
    sheet.save(target, quality=88)
