"""What pictures cost to read and write, on one core.

    python benchmarks/pictures.py DATASET

The large pictures are mosaics of the dataset's photos at their own resolution, since an enlarged
photo compresses far too easily. Exits with 1 if our PNG is less than twice as fast as Pillow's.
"""

import argparse
import io
import statistics
import sys
import time
from itertools import cycle

import cv2
import numpy as np
from PIL import Image

from saliency_core.inputs.maps import decode_map
from saliency_core.inputs.pairs import find_pairs
from saliency_core.inputs.photos import as_pixels, decode_photo
from saliency_core.inputs.strips import whole
from saliency_core.io import files
from saliency_core.models.base import Prediction
from saliency_core.rendering.cutout import cut_out
from saliency_core.rendering.encoding import encode_png
from saliency_core.rendering.options import output_options
from saliency_core.rendering.pictures import render_photo

LEAST_SPEEDUP = 2
TILE = (400, 300)


def mosaic(pairs, width, height):
    tiles = cycle(cv2.resize(as_pixels(pair.image.url), TILE) for pair in pairs)
    rows = [
        np.hstack([next(tiles) for _ in range(0, width, TILE[0])])
        for _ in range(0, height, TILE[1])
    ]
    return np.ascontiguousarray(np.vstack(rows)[:height, :width])


def soft_map(pairs, width, height):
    """A smooth map with a large subject: the fullest of the first masks."""
    mask = max((decode_map(files.read_bytes(pair.mask.url)) for pair in pairs[:20]), key=np.mean)
    blurred = cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), 3)
    return cv2.resize(blurred, (width, height))


def by_pillow(pixels, format, **settings):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **settings)
    return file.getvalue()


def timed(repeats, call, *arguments):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = call(*arguments)
        times.append(time.process_time() - start)
    return statistics.median(times), result


def compare_png(pairs):
    saliency = cv2.convertScaleAbs(soft_map(pairs, 6000, 4000), alpha=255)
    cutout = whole(cut_out(mosaic(pairs, 6000, 4000), saliency, None))
    theirs, their_file = timed(3, by_pillow, cutout, "PNG")
    ours, our_file = timed(3, encode_png, cutout)
    if not np.array_equal(Image.open(io.BytesIO(our_file)), cutout):
        sys.exit("Our PNG does not hold the cut-out.")
    print(f"PNG of a 24-megapixel cut-out, {np.mean(cutout[..., 3] > 0):.0%} of it visible")
    print(f"  Pillow {theirs:.2f} s, {len(their_file) / 1e6:.1f} MB")
    print(f"  ours   {ours:.2f} s, {len(our_file) / 1e6:.1f} MB: {theirs / ours:.1f} times as fast")
    return theirs / ours


def around_the_model(jpeg, prediction, save):
    return render_photo({}, "x", decode_photo(jpeg), prediction, output_options(save=save))


def measure_costs(pairs):
    print("Decoding, the row and the pictures")
    for width, height, repeats in (400, 300, 50), (4000, 3000, 3), (8660, 5774, 1):
        jpeg = by_pillow(mosaic(pairs, width, height), "JPEG", quality=90)
        prediction = Prediction(soft_map(pairs, width, height))
        for save in "map", "map,mask,cutout,crop":
            seconds, _ = timed(repeats, around_the_model, jpeg, prediction, save)
            print(
                f"  {width}x{height} {save}: {1e3 * seconds:.1f} ms, "
                f"{1e9 * seconds / (width * height):.0f} ms a megapixel"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dataset")
    pairs = find_pairs(parser.parse_args().dataset).pairs
    cv2.setNumThreads(1)
    speedup = compare_png(pairs)
    measure_costs(pairs)
    sys.exit(speedup < LEAST_SPEEDUP)


if __name__ == "__main__":
    main()
