import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from skimage import data

from pictures import disc, saved, scene
from saliency_core.errors import PictureError
from saliency_core.inputs.opacity import decode_opacity
from saliency_core.inputs.photos import Photo
from saliency_core.rendering.corrections import corrected
from support import shared

MASK = disc(300, 200)
WHITE, BLACK = MASK * np.uint8(255), np.zeros(MASK.shape, np.uint8)
BLOB = np.zeros_like(MASK)
BLOB[70:110, 150:260] = True  # it touches the subject
BLOB &= ~MASK


def blurred(radius):
    return np.asarray(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(radius)))


def painted(subject=(255, 255, 255), blob=(0, 0, 0), ground=(0, 0, 0)):
    return np.uint8([ground, subject, blob])[MASK + 2 * BLOB]


HARD = {
    "0/255": saved(WHITE),
    "0/1": saved(MASK.astype(np.uint8)),
    "0/1 in 16 bits": saved(MASK.astype(np.uint16)),
    "1-bit": saved(MASK),
    "16-bit": saved(MASK * np.uint16(65535)),
    "numbered objects": saved((MASK * (1 + (np.arange(300) > 110))).astype(np.uint8)),
    "painted out in 1": saved(painted(blob=(1, 1, 1))),
    "painted out in an editor's black": saved(painted(blob=(0x23, 0x1F, 0x20))),
    "painted out with a 90% brush": saved(painted(blob=(26, 26, 26))[..., 0]),
    "a ground of 1": saved(painted(blob=(1, 1, 1), ground=(1, 1, 1))),
    "an off-white subject": saved(painted(subject=(250, 250, 250))),
    "erased": saved(np.dstack([painted(blob=(255, 255, 255)), ~BLOB * np.uint8(255)])),
    "red on black": saved(painted(subject=(255, 0, 0))),
    "dark red on black": saved(painted(subject=(128, 0, 0))),
    "matplotlib's colours": saved(painted((253, 231, 37), (68, 1, 84), (68, 1, 84))),
    "a cut-out": saved(np.dstack([np.asarray(scene(300, 200)), WHITE])),
    "a black layer": saved(np.dstack([BLACK, WHITE])),
    "a half transparent layer": saved(np.dstack([BLACK + 255, BLACK, BLACK, WHITE // 2])),
}


@pytest.mark.parametrize("form", HARD)
def test_a_hard_correction_is_the_same_however_it_is_saved(form):
    assert np.array_equal(decode_opacity(HARD[form]), WHITE)


def test_objects_in_several_colours_are_all_subject():
    assert np.array_equal(
        decode_opacity(saved(painted((0, 0, 64), (192, 128, 0)))), 255 * (MASK | BLOB)
    )


@pytest.mark.parametrize("radius", [0.7, 3, 12])
def test_soft_edges_stay_soft(radius):
    soft = blurred(radius)
    photo = np.asarray(scene(300, 200))
    for pixels in (soft, np.dstack([soft, BLACK, BLACK]), np.dstack([photo, soft])):
        assert np.array_equal(decode_opacity(saved(pixels)), soft)


def test_true_mattes_are_read_as_they_are():
    for path in sorted((shared("mattes") / "masks").iterdir()):
        truth = np.asarray(Image.open(path).convert("L"))
        assert np.abs(decode_opacity(path.read_bytes()).astype(int) - truth).mean() < 0.01


def test_a_grey_area_is_half_transparent():
    assert np.array_equal(decode_opacity(saved(WHITE + BLOB * np.uint8(120))), WHITE + BLOB * 120)


@pytest.mark.parametrize("pixels", [WHITE, painted(subject=(200, 0, 0))], ids=["grey", "red"])
def test_a_jpeg_leaves_no_halo(pixels):
    found = decode_opacity(saved(pixels, "JPEG", quality=85))
    assert not found[blurred(1.5) == 0].any()
    assert (found[blurred(1.5) == 255] == 255).all()


@pytest.mark.parametrize("ground", [0, 0x23])
def test_a_subject_that_was_painted_out_is_gone(ground):
    assert not decode_opacity(saved(np.where(MASK, 0x23, ground).astype(np.uint8))).any()


def test_a_subject_that_was_erased_is_gone():
    assert not decode_opacity(saved(np.dstack([WHITE, ~WHITE]))).any()


@pytest.mark.parametrize(
    "pixels",
    [data.chelsea(), data.coins(), painted((255, 0, 0), (255,) * 3, (255,) * 3)],
    ids=["photo", "grey photo", "red on white"],
)
def test_what_is_no_opacity_is_refused_without_advising_an_option(pixels):
    with pytest.raises(PictureError, match="Paint the subject white") as refusal:
        decode_opacity(saved(pixels))
    assert "--" not in str(refusal.value)


PHOTO = Photo(np.asarray(scene(300, 200)))


@given(st.floats(0.3, 4), st.integers(-1, 1), st.integers(-1, 1))
def test_any_size_of_the_photos_shape_is_accepted(scale, wider, higher):
    size = round(300 * scale) + wider * (scale > 0.7), round(200 * scale) + higher * (scale > 0.7)
    found = corrected(PHOTO, saved(Image.fromarray(WHITE).resize(size))).map
    assert np.mean((found > 0.5) != MASK) < 0.005


def test_sides_in_whole_blocks_are_accepted_and_other_shapes_are_not():
    assert corrected(PHOTO, saved(Image.fromarray(WHITE).resize((296, 200)))).map.shape == (
        200,
        300,
    )
    for size in ((200, 300), (200, 200), (300, 185)):
        with pytest.raises(PictureError, match="the photo is 300×200"):
            corrected(PHOTO, saved(Image.fromarray(WHITE).resize(size)))
