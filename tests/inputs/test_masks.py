import numpy as np
import pytest
from PIL import Image, ImageFilter

from pictures import disc, saved, scene
from saliency_core.errors import PictureError
from saliency_core.inputs.maps import decode_map
from saliency_core.inputs.masks import decode_mask
from support import shared

MASK = disc()
WHITE = MASK * np.uint8(255)
SOFT = np.asarray(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1.5)))
BLACK = np.zeros_like(WHITE)


def palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8)).convert("P")
    picture.putpalette([value for colour in colours for value in colour])
    return picture


def coloured(background, foreground):
    return np.where(MASK[..., None], foreground, background).astype(np.uint8)


HALVES = MASK * (1 + (np.arange(96) > 36))
SAVED = {
    "0/255": saved(WHITE),
    "0/1": saved(MASK.astype(np.uint8)),
    "0/128": saved(MASK * np.uint8(128)),
    "numbered objects": saved((HALVES * 2 - MASK).astype(np.uint8)),
    "1-bit": saved(MASK),
    "1-bit tiff": saved(MASK, "TIFF", compression="group4"),
    "palette": saved(palette(MASK, [(0, 0, 0), (255, 255, 255)])),
    "palette with white first": saved(palette(~MASK, [(255, 255, 255), (0, 0, 0)])),
    "palette of 0/1": saved(palette(MASK, [(0, 0, 0), (1, 1, 1)])),
    "palette as in VOC": saved(palette(MASK, [(0, 0, 0), (128, 0, 0)])),
    "palette of objects": saved(palette(HALVES, [(0, 0, 0), (192, 128, 0), (0, 0, 64)])),
    "palette without black": saved(palette(MASK, [(255, 255, 255), (255, 0, 0)])),
    "palette by a quantiser": saved(palette(~MASK, [(253, 231, 37), (68, 1, 84)])),
    "palette with a clear background": saved(palette(MASK, [(9, 9, 9), (0, 0, 0)]), transparency=0),
    "16-bit": saved(MASK * np.uint16(65535)),
    "16-bit 0/255": saved(MASK * np.uint16(255)),
    "16-bit 0/1": saved(MASK.astype(np.uint16)),
    "32-bit": saved(MASK.astype(np.int32), "TIFF"),
    "float": saved(MASK.astype(np.float32), "TIFF"),
    "rgb": saved(coloured(0, 255).repeat(3, 2)),
    "rgb 0/1": saved(coloured(0, 1).repeat(3, 2)),
    "blue": saved(coloured((0, 0, 0), (0, 0, 255))),
    "matplotlib's colours": saved(coloured((68, 1, 84, 255), (253, 231, 37, 255))),
    "jpeg": saved(WHITE, "JPEG", quality=60),
    "rgb jpeg": saved(np.dstack([WHITE] * 3), "JPEG"),
    "webp": saved(WHITE, "WEBP"),
    "gif": saved(WHITE, "GIF"),
    "opaque rgba": saved(np.dstack([WHITE] * 3 + [BLACK + 255])),
    "alpha over black": saved(np.dstack([BLACK] * 3 + [WHITE])),
    "alpha over white": saved(np.dstack([BLACK + 255, WHITE])),
    "alpha of a cut-out": saved(np.dstack([np.asarray(scene()), WHITE])),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_mask_means_the_same_however_it_is_saved(form):
    mask = decode_mask(SAVED[form])
    assert mask.dtype == bool
    assert np.array_equal(mask, MASK)


@pytest.mark.parametrize(
    "pixels",
    [SOFT, SOFT * np.uint16(257), np.dstack([SOFT, BLACK, BLACK]), np.dstack([BLACK, SOFT])],
    ids=["grey", "16-bit", "red", "alpha"],
)
def test_soft_edges_are_cut_above_128(pixels):
    assert np.array_equal(decode_mask(saved(pixels)), SOFT > 128)


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_empty_and_full_masks(mode):
    assert not decode_mask(saved(Image.fromarray(BLACK).convert(mode))).any()
    assert decode_mask(saved(Image.fromarray(BLACK + 255).convert(mode))).all()


@pytest.mark.parametrize(
    "data",
    [saved(coloured((255, 255, 255), (255, 0, 0))), saved(MASK.astype(np.uint8), "JPEG")],
    ids=["red on white", "0/1 as jpeg"],
)
def test_an_ambiguous_mask_is_refused(data):
    with pytest.raises(PictureError, match="Ambiguous"):
        decode_mask(data)


@pytest.mark.parametrize("dataset", ["sod", "duts-val", "ecssd"])
def test_real_masks_follow_the_benchmarks_rule(dataset):
    for path in sorted((shared(dataset) / "masks").iterdir())[:100]:
        expected = np.asarray(Image.open(path).convert("L")) > 128
        assert np.array_equal(decode_mask(path.read_bytes()), expected), path.name


DIM = SOFT // 2
MAPS = {
    "grey": saved(DIM),
    "rgb": saved(np.dstack([DIM] * 3)),
    "palette": saved(palette(255 - DIM, [(255 - level,) * 3 for level in range(256)])),
    "16-bit": saved(DIM * np.uint16(257)),
    "float": saved(DIM.astype(np.float32) / 255, "TIFF"),
    "cut-out": saved(np.dstack([np.asarray(scene()), DIM])),
}


@pytest.mark.parametrize("form", MAPS)
def test_a_map_keeps_its_levels(form):
    saliency = decode_map(MAPS[form])
    assert saliency.dtype == np.uint8
    assert np.array_equal(saliency, DIM)
