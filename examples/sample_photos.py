"""Copy the photos that scikit-image bundles: python examples/sample_photos.py FOLDER"""

import sys
from importlib.resources import files
from pathlib import Path

NAMES = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "rocket.jpg", "grass.png")

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        (folder / name).write_bytes((files("skimage.data") / name).read_bytes())
