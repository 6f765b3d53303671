import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from pictures import disc, saved
from saliency_core.inputs.grey_png import plain_grey

LEVELS = (disc(50, 33) * np.random.default_rng(0).integers(0, 256, (33, 50))).astype(np.uint8)


@pytest.mark.parametrize("kind", ["NONE", "SUB", "UP", "AVG", "PAETH", "ALL"])
def test_every_filter_gives_the_levels_back(kind):
    data = imagecodecs.png_encode(LEVELS, filter=imagecodecs.PNG.FILTER[kind])
    assert np.array_equal(plain_grey(data)[0], LEVELS)


def test_one_bit_is_black_and_white():
    file = io.BytesIO()
    Image.fromarray(LEVELS > 0).save(file, "PNG")
    levels, one_bit = plain_grey(file.getvalue())
    assert one_bit
    assert np.array_equal(levels, (LEVELS > 0) * 255)


def test_damage_and_all_that_changes_the_picture_go_the_usual_way():
    data, turned = saved(LEVELS), Image.Exif()
    turned[274] = 6
    assert plain_grey(data)
    for place in range(len(data)):
        assert plain_grey(data[:place]) is None
        assert plain_grey(data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]) is None
    assert plain_grey(saved(LEVELS, exif=turned.tobytes())) is None
    assert plain_grey(saved(LEVELS, transparency=0)) is None
