"""The one gate for ground-truth masks. docs/datasets.md states the rule."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import cv2
import numpy as np
from PIL import Image

from saliency_core.errors import PictureError
from saliency_core.inputs.coco_masks import draw_outlines, is_outlines
from saliency_core.inputs.decoding import alpha_of, is_deep, open_picture, to_eight_bits
from saliency_core.inputs.grey_png import plain_grey
from saliency_core.inputs.labels import Labels, Values
from saliency_core.inputs.tones import (
    brightest_channel,
    distance_from_shades,
    flat_pixels,
    is_cut_out,
    unlike_neighbours,
)

TRIMAP_ADVICE = "Their 128 counts as background: if it means unlabelled, give --ignore 128."

_NOISE = 32
"""Levels this near to black or to the brightest may be a lossy format's. No soft mask is as dim."""
_FEW_COLOURS = 32
_MANY_GREYS = 16
_GREY = 0x010101
_NAMED = 6


class AmbiguousMask(PictureError):
    def __init__(
        self, why: str, remedy: str = "Name the object's values with --foreground."
    ) -> None:
        super().__init__(f"Ambiguous mask: {why}. {remedy}")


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
    if is_outlines(data):
        foreground, void = draw_outlines(data, labels)
        return Mask(foreground & ~void, _if_some(void))
    if plain := plain_grey(data):
        pixels, alpha, paletted = _Pixels(plain[0], plain[0], one_bit=plain[1]), None, False
    else:
        picture = open_picture(data)
        pixels, alpha, paletted = _Pixels.of(picture), alpha_of(picture), picture.mode == "P"
    ignored = _if_some(pixels.among(labels.ignore)) if labels.ignore else None
    if labels.foreground:
        foreground = pixels.among(labels.foreground)
        if alpha is not None and not paletted:  # a palette's index says it all
            foreground &= alpha > 128
    else:
        pixels = pixels if ignored is None else pixels.less(ignored)
        foreground = _usual_foreground(pixels, alpha)
    is_trimap = not labels.foreground and alpha is None and pixels.is_trimap
    foreground = foreground if ignored is None else foreground & ~ignored
    return Mask(foreground, ignored, is_trimap, _matte(pixels, alpha, foreground, ignored))


def _matte(
    pixels: "_Pixels", alpha: np.ndarray | None, foreground: np.ndarray, ignored: np.ndarray | None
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


@dataclass(frozen=True)
class _Pixels:
    values: np.ndarray
    """Whole numbers: as stored if grey, and 0xRRGGBB if `coloured`. Black is 0."""
    levels: np.ndarray
    """Brightness as uint8."""
    coloured: bool = False
    indices: np.ndarray | None = None
    """Into the palette, if that has colours."""
    one_bit: bool = False
    jpeg: bool = False

    @classmethod
    def of(cls, picture: Image.Image) -> Self:
        if is_deep(picture):
            values = _whole_numbers(np.asarray(picture))
            small = values.max() <= 255
            return cls(values, values.clip(0).astype(np.uint8) if small else to_eight_bits(values))
        jpeg = picture.format == "JPEG"
        if picture.mode in ("1", "L", "LA"):
            grey = np.asarray(picture.convert("L"))
            return cls(grey, grey, one_bit=picture.mode == "1", jpeg=jpeg)
        rgb = np.asarray(picture.convert("RGBA"))[..., :3]
        levels, indices = brightest_channel(rgb), None
        if picture.mode == "P" and np.ptp(np.reshape(picture.getpalette() or [], (-1, 3)), 1).any():
            indices = np.asarray(picture)
        if all(np.array_equal(rgb[..., band], levels) for band in range(3)):
            return cls(levels, levels, False, indices, jpeg=jpeg)
        red, green, blue = (rgb[..., band].astype(np.int32) for band in range(3))
        return cls(red << 16 | green << 8 | blue, levels, True, indices, jpeg=jpeg)

    @cached_property
    def used(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values in rising order, and how many pixels have each."""
        return _counted(self.values)

    @cached_property
    def holds_labels(self) -> bool:
        return _holds_labels(self)

    @property
    def is_trimap(self) -> bool:
        """Black, middle grey and white, and nothing else."""
        if self.coloured or len(self.used[0]) != 3:
            return False
        return _counted(self.levels)[0].tolist() in ([0, 127, 255], [0, 128, 255])

    def among(self, wanted: Values) -> np.ndarray:
        if self.jpeg and (wanted.colours or any(b - a < _NOISE / 2 for a, b in wanted.ranges)):
            raise AmbiguousMask("JPEG does not keep exact values", "Give a range, such as 129-255.")
        colours = self.values if self.coloured else self.levels.astype(np.int32) * _GREY
        found = np.isin(colours, wanted.colours)
        numbers, has_number = self.values, np.True_
        if self.indices is not None:
            numbers = self.indices
        elif self.coloured:
            numbers, has_number = self.levels, self.jpeg | (colours % _GREY == 0)
        for first, last in wanted.ranges:
            found |= has_number & (numbers >= first) & (numbers <= last)
            if self.one_bit and first == 1:  # its white is 1 as much as 255
                found |= numbers > 0
        return found

    def less(self, hidden: np.ndarray) -> Self:
        """With the lowest of the other values in place of some pixels, so they decide nothing."""
        source = np.flatnonzero(~hidden)[self.values[~hidden].argmin()]

        def filled(array: np.ndarray) -> np.ndarray:
            return np.where(hidden, array.flat[source], array)

        indices = None if self.indices is None else filled(self.indices)
        return replace(
            self, values=filled(self.values), levels=filled(self.levels), indices=indices
        )

    def describe(self) -> str:
        """The values, as the options would name them."""
        values = self.used[0] if self.indices is None else np.unique(self.indices)
        form = "#{:06x}" if self.coloured and self.indices is None else "{}"
        more = ", …" if len(values) > _NAMED else ""
        return ", ".join(map(form.format, values[:_NAMED].tolist())) + more


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values
    if not np.isfinite(values).all():
        raise AmbiguousMask("some values are not numbers", "Save it as whole numbers.")
    if np.array_equal(values, values.round()):
        return values.astype(np.int64)
    if values.min() < -values.max() / 3:  # more than cubic resizing overshoots
        raise AmbiguousMask("it holds negative fractions", "Save it as whole numbers.")
    return to_eight_bits(values.clip(0, 255 if values.max() > 128 else None))


def _counted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype != np.uint8:
        return np.unique(values, return_counts=True)
    peak, lit = values.max(initial=0), np.count_nonzero(values)
    if 0 < lit < values.size and np.count_nonzero(values == peak) == lit:  # as most masks are
        return np.array([0, peak], int), np.array([values.size - lit, lit])
    counts = np.array(Image.fromarray(values.reshape(1, -1)).histogram())
    return np.flatnonzero(counts), counts[counts > 0]


def _usual_foreground(pixels: _Pixels, alpha: np.ndarray | None) -> np.ndarray:
    if alpha is None:
        return _by_value(pixels)
    opaque = alpha > _half_of(int(alpha.max()))
    if not opaque.any():
        return opaque
    if opaque.all():
        return _by_value(pixels)
    if not is_cut_out(~opaque):
        return _by_value(pixels.less(~opaque)) & opaque
    if _is_drawn_on_black(pixels, opaque):
        raise AmbiguousMask("it has both a black ground and a transparent one")
    return opaque


def _is_drawn_on_black(pixels: _Pixels, opaque: np.ndarray) -> bool:
    """Whether what shows is a mask in itself: flat black, and something else that is flat."""
    flat = pixels.values[opaque & flat_pixels(pixels.values)]
    black = np.count_nonzero(flat == 0)
    return bool(2 * len(flat) > opaque.sum() and len(flat) / 100 < black < len(flat))


def _by_value(pixels: _Pixels) -> np.ndarray:
    used = pixels.used[0]
    if used[0] < 0:
        raise AmbiguousMask(f"its values are {pixels.describe()}, of which some are negative")
    if pixels.jpeg and 0 < pixels.levels.max() <= _NOISE:
        raise AmbiguousMask("JPEG does not keep values such as 0 and 1", "Use PNG.")
    return _labelled(pixels) if pixels.holds_labels else _above_half(pixels)


def _holds_labels(pixels: _Pixels) -> bool:
    """Whether each value marks an area of its own, and is not a step in a soft edge."""
    (used, counts), peak = pixels.used, pixels.levels.max()
    if len(used) <= 2:
        return not (pixels.jpeg and used[0] > 0)
    if pixels.jpeg:
        return False
    # An enlarged soft edge has flat steps too, but surrounds much white or has most levels.
    most_greys = _MANY_GREYS if 4 * counts[-1] > counts[1:].sum() else 128
    if used[-1] == 255 and len(used) > most_greys:
        return False
    if peak <= _NOISE:
        return True
    if pixels.coloured and len(used) <= _FEW_COLOURS:
        if distance_from_shades(used[:, None] >> np.array([16, 8, 0]) & 255).max() > 2:
            return True
    elif len(used) == 3:
        return not pixels.is_trimap and _has_third_label(pixels)
    return _are_patches(pixels) and not (peak > 255 - _NOISE and _is_staircase(pixels))


def _are_patches(pixels: _Pixels) -> bool:
    """Whether most values between the lowest and the highest fill areas, and not lines or dots."""
    (used, counts), unlike = pixels.used, unlike_neighbours(pixels.values)
    edges = unlike > 0
    rims = np.bincount(np.searchsorted(used, pixels.values[edges]), unlike[edges], len(used))
    # A square of 3 by 3 has 1.33 unlike neighbours a pixel, and a line has 2.
    return bool((rims < 1.5 * counts)[1:-1].mean() >= 0.5)


def _is_staircase(pixels: _Pixels) -> bool:
    """Whether values border only on the next in order, as in a soft edge saved with few levels."""
    ranks = np.searchsorted(pixels.used[0], pixels.values)
    steps = np.abs(np.concatenate([np.diff(ranks, axis=axis).ravel() for axis in (0, 1)]))
    return bool((steps[steps > 0] == 1).mean() > 0.9)


def _has_third_label(pixels: _Pixels) -> bool:
    """The middle of three values is a label, however thin, but not as specks or as a step."""
    low, middle, high = (pixels.values == value for value in pixels.used[0])
    near_low, near_high = (
        cv2.dilate(part.view(np.uint8), np.ones((3, 3), np.uint8))[middle] for part in (low, high)
    )
    return bool(
        (near_low & near_high).mean() < 0.5 and unlike_neighbours(middle)[middle].mean() < 3
    )


def _labelled(pixels: _Pixels) -> np.ndarray:
    used, light = pixels.used[0], pixels.levels > 128
    if used[0] == 0 or (len(used) == 1 and (used[0] == 1 or light.all())):
        return pixels.values > 0
    if pixels.coloured and len(used) == 2 and light.any() and not light.all():
        return light  # as matplotlib saves a mask
    if len(used) == 2 and used[0] <= _NOISE and 255 - _NOISE <= used[1] < 255:
        return light  # in video's range
    if pixels.indices is not None and pixels.indices.min() == 0:
        return pixels.indices > 0
    raise AmbiguousMask(
        f"its values are {pixels.describe()}, with no 0 for the background",
        "Name the object's values with --foreground, and unlabelled ones with --ignore.",
    )


def _above_half(pixels: _Pixels) -> np.ndarray:
    levels, counts = _counted(pixels.levels)
    low, peak = int(levels[0]), int(levels[-1])
    half = _half_of(peak)
    if low > half and (pixels.coloured or low < 255 - _NOISE):
        raise AmbiguousMask("it has several tones, and none of them is dark")
    between = (levels > low + _NOISE) & (levels < peak - _NOISE)
    if len(levels) > 3 and counts[between].sum() > pixels.levels.size / 100:
        flat = flat_pixels(pixels.levels)
        if 2 * counts[between].sum() > flat.size and flat.mean() < 0.5:
            raise AmbiguousMask(
                "it looks like a photo", "If it is a soft mask, give --foreground 129-255."
            )
        lost = flat & (pixels.levels > low + _NOISE) & (pixels.levels <= half)
        tones, areas = _counted(pixels.levels[lost])
        if len(areas) and areas.max() > flat.size / 100:
            raise AmbiguousMask(
                f"it has soft edges, and a flat area at level {tones[areas.argmax()]}",
                "Name the object's range with --foreground, such as 129-255.",
            )
    return pixels.levels > half


def _half_of(peak: int) -> int:
    """The benchmarks' threshold, unless the mask never reaches it."""
    return 128 if peak > 128 else peak // 2
