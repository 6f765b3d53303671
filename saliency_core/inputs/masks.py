"""The one gate for ground-truth masks. docs/datasets.md states the rule."""

import hashlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.inputs.coco_masks import draw_outlines, is_outlines
from saliency_core.inputs.decoding import alpha_of, open_picture
from saliency_core.inputs.grey_png import plain_grey
from saliency_core.inputs.labels import Labels, Reading
from saliency_core.inputs.mask_pixels import AmbiguousMask, Greys, MaskPixels, half_of
from saliency_core.inputs.tones import (
    NOISE,
    counted,
    is_cut_out,
    is_drawn_on_black,
    looks_like_photo,
)

TRIMAP_ADVICE = "Their 128 counts as background: if it means unlabelled, give --ignore 128."
READINGS = {
    "threshold": "Only what is above 128 counts as object, as in the benchmarks. "
    "To count every grey, give --foreground 1-255.",
    "labels": "Their greys are read as labels, so every value but 0 counts as object. "
    "To count only what is above 128, give --foreground 129-255.",
}
"""What to tell of masks with grey areas, by `Mask.greys_read_as`."""
BOTH_READINGS = (
    "If only what is above 128 is the object, as in the benchmarks, give --foreground 129-255. "
    "If the greys are classes, give --foreground 1-255, or --foreground 1-254 --ignore 255 "
    "where white is void."
)


class Mask(NamedTuple):
    """Arrays of height x width."""

    foreground: np.ndarray
    """True on the object, and never where `ignored` is."""
    ignored: np.ndarray | None = None
    """True where a pixel counts neither way. None if there is no such pixel."""
    is_trimap: bool = False
    """Whether it has a middle grey that the usual rule took for background."""
    matte: np.ndarray | None = None
    """The uint8 opacity, if the mask has soft edges."""
    greys_read_as: str | None = None
    """A key of `READINGS`, if the other reading would give another object."""

    def digest(self) -> str:
        """Equal for masks that give the same scores, however they were saved."""
        bits = b"".join(
            np.packbits(part).tobytes()
            for part in (self.foreground, self.ignored)
            if part is not None
        )
        return hashlib.blake2b(
            str(self.foreground.shape).encode() + bits, digest_size=8
        ).hexdigest()


def decode_mask(data: bytes) -> np.ndarray:
    """Height x width, True on the object, however the mask was saved."""
    return decode_labelled(data, Labels()).foreground


def decode_labelled(data: bytes, labels: Labels) -> Mask:
    """Read a mask as `labels` say. Without a reading, it is taken for a dataset of its own."""
    if is_outlines(data):
        foreground, void = draw_outlines(data, labels)
        return Mask(foreground & ~void, _if_some(void))
    pixels, alpha, paletted = _stored(data)
    ignored = _if_some(pixels.among(labels.ignore)) if labels.ignore else None
    read_as = None
    if labels.foreground:
        foreground = pixels.among(labels.foreground)
        if alpha is not None and not paletted:  # a palette's index says it all
            foreground &= alpha > 128
    else:
        pixels = pixels if ignored is None else pixels.less(ignored)
        foreground, read_as = _usual_foreground(pixels, alpha, labels.reading)
    is_trimap = not labels.foreground and alpha is None and pixels.is_trimap
    foreground = foreground if ignored is None else foreground & ~ignored
    matte = _matte(pixels, alpha, foreground, ignored)
    return Mask(foreground, ignored, is_trimap and labels.reading != "graded", matte, read_as)


def greys_of(data: bytes, labels: Labels) -> Greys:
    """What one mask suggests about the reading of its dataset."""
    if is_outlines(data):
        return Greys.NOTHING
    pixels, alpha, _ = _stored(data)
    if alpha is not None and is_cut_out(alpha <= 128):
        return Greys.NOTHING
    ignored = _if_some(pixels.among(labels.ignore)) if labels.ignore else None
    return (pixels if ignored is None else pixels.less(ignored)).greys


def reading_for(seen: Counter[Greys]) -> Reading | None:
    """The reading that a dataset's masks call for, or None if they leave it in doubt."""
    white = seen[Greys.WHITE] + seen[Greys.GRADED]
    classes, mixed = seen[Greys.NUMBERS] + seen[Greys.CLASSES], seen[Greys.MIXED]
    if not (seen[Greys.TONES] or seen[Greys.GRADED] or seen[Greys.CLASSES] or mixed):
        return "binary" if white > classes else "labels"
    # A few masks may mislead: a slender white object, or a void area among classes.
    if white and white >= 4 * (classes + mixed):
        return "graded"
    return "labels" if classes > white + mixed or not white + mixed else None


def _stored(data: bytes) -> tuple[MaskPixels, np.ndarray | None, bool]:
    """A file's values, its opacity, and whether it has a palette."""
    if plain := plain_grey(data):
        return MaskPixels(plain[0], plain[0], one_bit=plain[1]), None, False
    picture = open_picture(data)
    return MaskPixels.of(picture), alpha_of(picture), picture.mode == "P"


def _matte(
    pixels: MaskPixels, alpha: np.ndarray | None, foreground: np.ndarray, ignored: np.ndarray | None
) -> np.ndarray | None:
    """The opacity or the levels, if they are many and the object is where they are highest."""
    if alpha is None and (len(pixels.used[0]) <= 3 or pixels.holds_labels):
        return None
    soft = pixels.levels if alpha is None else alpha
    behind = ~foreground if ignored is None else ~(foreground | ignored)
    darkest = 255 - (~soft * foreground).max()
    return soft if soft.max() > 128 and darkest > (soft * behind).max() else None


def _if_some(ignored: np.ndarray) -> np.ndarray | None:
    if ignored.all():
        raise PictureError("Every pixel of the mask is ignored.")
    return ignored if ignored.any() else None


def _usual_foreground(
    pixels: MaskPixels, alpha: np.ndarray | None, reading: Reading | None
) -> tuple[np.ndarray, str | None]:
    if alpha is None:
        return _by_value(pixels, reading)
    opaque = alpha > half_of(int(alpha.max()))
    if not opaque.any():
        return opaque, None
    if not is_cut_out(~opaque):
        foreground, read_as = _by_value(pixels.less(~opaque), reading)
        return foreground & opaque, read_as
    if is_drawn_on_black(pixels.values, opaque):
        raise AmbiguousMask("it has both a black ground and a transparent one")
    return opaque, None


def _by_value(pixels: MaskPixels, reading: Reading | None) -> tuple[np.ndarray, str | None]:
    """The object, and how grey areas were read if that mattered."""
    used = pixels.used[0]
    if used[0] < 0:
        raise AmbiguousMask(f"its values are {pixels.describe()}, of which some are negative")
    if pixels.jpeg and 0 < pixels.levels.max() <= NOISE:
        raise AmbiguousMask("JPEG does not keep values such as 0 and 1", "Use PNG.")
    if not (reading := reading or reading_for(Counter([pixels.greys]))):
        raise AmbiguousMask(f"its values are {pixels.describe()}", BOTH_READINGS)
    # A mask of one tone is all object, unless its dataset grades objects by their tone.
    matters = (len(used) > 2 or reading == "graded") and pixels.has_grey_areas
    if matters and reading != "labels" and pixels.greys != Greys.NUMBERS:
        return pixels.levels > 128, "threshold"
    if not pixels.holds_labels:
        return _above_half(pixels), None
    return _labelled(pixels), "labels" if matters and reading == "labels" else None


def _labelled(pixels: MaskPixels) -> np.ndarray:
    used, light = pixels.used[0], pixels.levels > 128
    if used[0] == 0 or (len(used) == 1 and (used[0] == 1 or light.all())):
        return pixels.values > 0
    if pixels.coloured and len(used) == 2 and light.any() and not light.all():
        return light  # as matplotlib saves a mask
    if len(used) == 2 and used[0] <= NOISE and 255 - NOISE <= used[1] < 255:
        return light  # in video's range
    if pixels.indices is not None and pixels.indices.min() == 0:
        return pixels.indices > 0
    raise AmbiguousMask(
        f"its values are {pixels.describe()}, with no 0 for the background",
        "Name the object's values with --foreground, and unlabelled ones with --ignore.",
    )


def _above_half(pixels: MaskPixels) -> np.ndarray:
    levels = counted(pixels.levels)[0]
    low, half = int(levels[0]), half_of(int(levels[-1]))
    if low > half and (pixels.coloured or low < 255 - NOISE):
        raise AmbiguousMask("it has several tones, and none of them is dark")
    if looks_like_photo(pixels.levels):
        raise AmbiguousMask(
            "it looks like a photo", "If it is a soft mask, give --foreground 129-255."
        )
    if (level := pixels.flat_dark_level) is not None:
        raise AmbiguousMask(
            f"it has soft edges, and a flat area at level {level}",
            "Name the object's range with --foreground, such as 129-255.",
        )
    return pixels.levels > half
