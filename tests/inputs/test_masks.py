import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from skimage import data

from pictures import disc, opened, saved, scene
from saliency_core.errors import PictureError, UsageError
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.maps import decode_map
from saliency_core.inputs.masks import decode_labelled, decode_mask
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
RIM = ~MASK & (np.asarray(Image.fromarray(WHITE).filter(ImageFilter.MaxFilter(3))) > 0)
STRIPES = MASK * (1 + np.arange(96) // 6)
VOC_COLOURS = [(0, 0, 0), (128, 0, 0), (128, 128, 128), *[(0, 64, 0)] * 252, (224, 224, 192)]


def one_clear_pixel(pixels):
    alpha = BLACK + 255
    alpha[0, 0] = 0
    return np.dstack([pixels, alpha])


def numbered(*values, dtype=np.uint8):
    """The background, the object's two halves, and perhaps its rim."""
    return np.array(values, dtype)[HALVES + 3 * RIM * (len(values) > 3)]


SAVED = {
    "a low label beside a high one": saved(numbered(0, 1, 62)),
    "labels spread over the range": saved(numbered(0, 85, 170)),
    "labels in rgb": saved(np.dstack([numbered(0, 2, 200)] * 3)),
    "labels in 16 bits": saved(numbered(0, 7, 26001, dtype=np.uint16)),
    "labels as floats": saved(numbered(0, 1, 62, dtype=np.float32), "TIFF"),
    "many labels": saved((STRIPES * 20).astype(np.uint8)),
    "a thin label": saved(np.where(MASK & (np.arange(96) == 30), 1, WHITE // 3).astype(np.uint8)),
    "shades of red as labels": saved(np.dstack([numbered(0, 64, 192), BLACK, BLACK])),
    "specks of 1": saved(np.maximum(WHITE, np.arange(64 * 96).reshape(64, 96) % 37 == 0)),
    "a trimap": saved(WHITE + RIM * np.uint8(128)),
    "one clear pixel": saved(one_clear_pixel(WHITE)),
    "labels on a clear ground": saved(np.dstack([numbered(0, 90, 200), BLACK, BLACK, WHITE])),
    "a faint alpha": saved(np.dstack([BLACK + 255, MASK * np.uint8(100)])),
    "jpeg saved again as png": saved(opened(saved(WHITE, "JPEG", quality=90))),
    "fine jpeg saved again as png": saved(opened(saved(WHITE, "JPEG", quality=100))),
    "red jpeg": saved(np.dstack([WHITE, BLACK, BLACK]), "JPEG", quality=95, subsampling=0),
    "greys that stop short of black and white": saved(numbered(16, 235, 235)),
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


def test_a_soft_edge_with_few_steps_is_no_set_of_labels():
    for factor in (2, 4):
        stepped = np.asarray(Image.fromarray(disc(384, 256) * np.uint8(255)).reduce(factor))
        assert np.array_equal(decode_mask(saved(stepped)), stepped > 128)


def test_a_wide_soft_edge_in_four_bits_is_no_set_of_labels():
    wide = Image.fromarray(disc(384, 256) * np.uint8(255)).filter(ImageFilter.GaussianBlur(5))
    posterised = np.asarray(wide) // 16 * 17
    assert np.array_equal(decode_mask(saved(posterised)), posterised > 128)


def test_an_enlarged_soft_edge_is_no_set_of_labels():
    enlarged = SOFT.repeat(8, 0).repeat(8, 1)
    assert np.array_equal(decode_mask(saved(enlarged)), enlarged > 128)


@pytest.mark.parametrize(("count", "dtype"), [(60, np.uint8), (250, np.uint8), (900, np.uint16)])
def test_many_small_objects_are_all_kept(count, dtype):
    cells = np.kron(np.arange(1, count + 1).reshape(10, -1), np.pad(np.ones((3, 3)), 1))
    assert np.array_equal(decode_mask(saved(cells.astype(dtype))), cells > 0)


def test_a_clear_pixel_does_not_fill_an_empty_mask():
    assert not decode_mask(saved(one_clear_pixel(BLACK))).any()


BLURRED_LABELS = Image.fromarray(numbered(0, 60, 200)).filter(ImageFilter.GaussianBlur(0.6))
AMBIGUOUS = {
    "red on white": saved(coloured((255, 255, 255), (255, 0, 0))),
    "0/1 as jpeg": saved(MASK.astype(np.uint8), "JPEG"),
    "1/2/3": saved(numbered(2, 1, 1, 3)),
    "1/2": saved(numbered(2, 1, 1)),
    "only 2": saved(BLACK + 2),
    "a low label beside white": saved(numbered(0, 1, 255)),
    "a class and void": saved(numbered(1, 255, 255)),
    "classes with no 0": saved(numbered(7, 26, 200)),
    "1/2/3 with a palette": saved(palette(numbered(2, 1, 1, 3), VOC_COLOURS)),
    "colours with no black": saved(np.uint8([(70, 70, 70), (220, 20, 60), (0, 0, 142)])[HALVES]),
    "void as -1": saved(numbered(0, 1, 1, -1, dtype=np.int32), "TIFF"),
    "NaN": saved(numbered(0, 1, 1, np.nan, dtype=np.float32), "TIFF"),
    "labels with soft edges": saved(BLURRED_LABELS),
    "black and clear grounds": saved(
        np.dstack([WHITE, np.where(np.arange(96) > 80, 0, BLACK + 255)])
    ),
    "a photo": saved(data.chelsea()),
    "a grey photo": saved(data.coins(), "JPEG"),
}


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_an_ambiguous_mask_is_refused(form):
    with pytest.raises(PictureError, match="Ambiguous"):
        decode_mask(AMBIGUOUS[form])


IN_COLOUR = np.uint8(VOC_COLOURS)[numbered(0, 1, 2, 255)]
NAMED = {
    "pets": (saved(numbered(2, 1, 1, 3)), 1, 3),
    "void in grey": (saved(numbered(0, 13, 13, 255)), None, "255"),
    "void in a palette": (saved(palette(numbered(0, 1, 2, 255), VOC_COLOURS)), [1, 2], [255]),
    "void in colour": (saved(IN_COLOUR), "#800000, 128", "#E0E0C0"),
    "a palette of greys": (
        saved(Image.fromarray(numbered(0, 255, 255, 128)).quantize()),
        None,
        128,
    ),
    "negative void": (saved(numbered(0, 1, 300, -1, dtype=np.int32), "TIFF"), None, -1),
    "ignoring comes first": (saved(numbered(0, 9, 200, 255)), "1-255", 255),
}


@pytest.mark.parametrize("form", NAMED)
def test_values_can_be_named(form):
    file, foreground, ignore = NAMED[form]
    mask = decode_labelled(file, Labels.parse(foreground, ignore))
    assert np.array_equal(mask.foreground, MASK)
    assert np.array_equal(mask.ignored, RIM)


def test_a_black_object_can_be_named_but_no_exact_value_in_a_jpeg():
    for file in (saved(~MASK), saved(255 - WHITE, "JPEG")):
        assert np.array_equal(decode_labelled(file, Labels.parse("0-127")).foreground, MASK)
    with pytest.raises(PictureError, match="Give a range"):
        decode_labelled(saved(WHITE, "JPEG"), Labels.parse(255))


@pytest.mark.parametrize("text", ["", "cat", "1.5", "9-3", "1,,2", "#fff", True])
def test_values_that_make_no_sense_are_refused(text):
    with pytest.raises(UsageError, match="foreground takes numbers"):
        Labels.parse(text)


@given(st.lists(st.integers(1, 254), min_size=16, max_size=16))
def test_no_label_is_lost_whatever_its_number(numbers):
    assert np.array_equal(decode_mask(saved(np.uint8([0, *numbers])[STRIPES])), MASK)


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
    "float in 0-255": saved(DIM.astype(np.float32), "TIFF"),
    "float with overshoot": saved(np.where(DIM, DIM / 255, -0.01).astype(np.float32), "TIFF"),
    "red": saved(np.dstack([DIM, BLACK, BLACK])),
    "one clear pixel": saved(one_clear_pixel(DIM)),
    "cut-out": saved(np.dstack([np.asarray(scene()), DIM])),
}


@pytest.mark.parametrize("form", MAPS)
def test_a_map_keeps_its_levels(form):
    saliency = decode_map(MAPS[form])
    assert saliency.dtype == np.uint8
    assert np.array_equal(saliency, DIM)
