"""Draw docs/edges.jpg: a photo of scikit-image's, cut out by its mask and by its matte.

python scripts/draw_edges.py docs/edges.jpg
"""

import sys

from PIL import Image, ImageDraw
from skimage import data

import saliency_core

PART, ZOOM = (130, 0, 320, 190), 2


def main() -> None:
    photo = Image.fromarray(data.astronaut())
    found = saliency_core.detect(photo, device="cpu")
    masked = Image.merge("RGBA", [*photo.split(), found.mask])
    panels = {"Photo": photo}
    for name, cutout in ("Before: the mask", masked), ("After: the cut-out", found.cutout):
        panels[name] = Image.alpha_composite(Image.new("RGBA", photo.size, "#203a70"), cutout)
    side = ZOOM * (PART[2] - PART[0])
    sheet = Image.new("RGB", (side * len(panels), side + 28), "white")
    for number, (name, panel) in enumerate(panels.items()):
        sheet.paste(panel.resize((side, side), Image.Resampling.LANCZOS, PART), (number * side, 0))
        ImageDraw.Draw(sheet).text((number * side + 4, side + 5), name, "black", font_size=16)
    sheet.save(sys.argv[1], quality=90)


if __name__ == "__main__":
    main()
