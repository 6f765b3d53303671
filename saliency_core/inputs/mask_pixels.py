"""The values that a mask's file holds, and what kind of values they seem to be."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from PIL import Image

from saliency_core.errors import PictureError
from saliency_core.inputs.decoding import is_deep, to_eight_bits
from saliency_core.inputs.labels import Values
from saliency_core.inputs.tones import (
    NOISE,
    brightest_channel,
    counted,
    distance_from_shades,
    flat_pixels,
    unlike_neighbours,
)

LAST_CLASS_NUMBER = 20
"""PASCAL VOC has 20 classes. The darkest object of PASCAL-S, chosen by 1 viewer of 12, is 21."""
_FEW_COLOURS = 32
_MANY_GREYS = 16
_GREY = 0x010101
_NAMED = 6


class Greys(Enum):
    """What a mask suggests about the meaning of its dataset's greys."""

    NOTHING = auto()
    """It is empty or coloured, or has a single tone that is neither white nor a class number."""
    WHITE = auto()
    """White marks the object, and there is no grey area."""
    NUMBERS = auto()
    """It holds class numbers and nothing else."""
    TONES = auto()
    """It has several grey areas and no white, and any reading could be meant."""
    GRADED = auto()
    """White marks an area, beside grey ones."""
    CLASSES = auto()
    """Its grey areas have a white outline, or one of them is a class number."""
    MIXED = auto()
    """White marks an area, beside a class number."""


class AmbiguousMask(PictureError):
    def __init__(
        self, why: str, remedy: str = "Name the object's values with --foreground."
    ) -> None:
        super().__init__(f"Ambiguous mask: {why}. {remedy}")


@dataclass(frozen=True)
class MaskPixels:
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
        return counted(self.values)

    @cached_property
    def holds_labels(self) -> bool:
        return _holds_labels(self)

    @cached_property
    def flat_dark_level(self) -> int | None:
        """In a mask with soft edges: a grey that fills an area, and that a threshold would drop."""
        levels, counts = counted(self.levels)
        dark = (levels > int(levels[0]) + NOISE) & (levels <= half_of(int(levels[-1])))
        least = self.levels.size / 100
        if len(levels) <= 3 or counts[dark].max(initial=0) <= least:
            return None
        areas = np.bincount(self.levels[flat_pixels(self.levels)], minlength=256)[levels[dark]]
        return int(levels[dark][areas.argmax()]) if areas.max() > least else None

    @property
    def is_grey(self) -> bool:
        return not self.coloured and self.indices is None and self.used[0][0] >= 0

    @property
    def has_grey_areas(self) -> bool:
        """Whether it has an area that is an object as a label, and is not above 128."""
        if not self.is_grey:
            return False
        if not self.holds_labels:
            return self.flat_dark_level is not None
        return bool(((self.values > 0) & (self.levels <= 128)).any())

    @cached_property
    def greys(self) -> Greys:
        return _greys(self)

    @property
    def is_trimap(self) -> bool:
        """Black, middle grey and white, and nothing else."""
        if self.coloured or len(self.used[0]) != 3:
            return False
        return counted(self.levels)[0].tolist() in ([0, 127, 255], [0, 128, 255])

    def among(self, wanted: Values) -> np.ndarray:
        if self.jpeg and (wanted.colours or any(b - a < NOISE / 2 for a, b in wanted.ranges)):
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


def half_of(peak: int) -> int:
    """The benchmarks' threshold, unless the mask never reaches it."""
    return 128 if peak > 128 else peak // 2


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


def _holds_labels(pixels: MaskPixels) -> bool:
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
    if peak <= NOISE:
        return True
    if pixels.coloured and len(used) <= _FEW_COLOURS:
        if distance_from_shades(used[:, None] >> np.array([16, 8, 0]) & 255).max() > 2:
            return True
    elif len(used) == 3:
        return not pixels.is_trimap and _has_third_label(pixels)
    return _are_patches(pixels) and not (peak > 255 - NOISE and _is_staircase(pixels))


def _are_patches(pixels: MaskPixels) -> bool:
    """Whether most values between the lowest and the highest fill areas, and not lines or dots."""
    (used, counts), unlike = pixels.used, unlike_neighbours(pixels.values)
    edges = unlike > 0
    rims = np.bincount(np.searchsorted(used, pixels.values[edges]), unlike[edges], len(used))
    # A square of 3 by 3 has 1.33 unlike neighbours a pixel, and a line has 2.
    return bool((rims < 1.5 * counts)[1:-1].mean() >= 0.5)


def _is_staircase(pixels: MaskPixels) -> bool:
    """Whether values border only on the next in order, as in a soft edge saved with few levels."""
    ranks = np.searchsorted(pixels.used[0], pixels.values)
    steps = np.abs(np.concatenate([np.diff(ranks, axis=axis).ravel() for axis in (0, 1)]))
    return bool((steps[steps > 0] == 1).mean() > 0.9)


def _has_third_label(pixels: MaskPixels) -> bool:
    """The middle of three values is a label, however thin, but not as specks or as a step."""
    low, middle, high = (pixels.values == value for value in pixels.used[0])
    near_low, near_high = (
        cv2.dilate(part.view(np.uint8), np.ones((3, 3), np.uint8))[middle] for part in (low, high)
    )
    return bool(
        (near_low & near_high).mean() < 0.5 and unlike_neighbours(middle)[middle].mean() < 3
    )


def _greys(pixels: MaskPixels) -> Greys:
    levels, peak = pixels.levels, pixels.levels.max()
    if not (pixels.is_grey and pixels.values.any()):
        return Greys.NOTHING
    if peak <= LAST_CLASS_NUMBER:
        return Greys.NUMBERS
    if not pixels.has_grey_areas or len(pixels.used[0]) < 3:
        return Greys.WHITE if peak == 255 else Greys.NOTHING
    used = pixels.used[0]
    numbered = pixels.holds_labels and used[used > 0][0] <= LAST_CLASS_NUMBER
    if peak < 255:
        return Greys.CLASSES if numbered else Greys.TONES
    if _white_is_outline(levels):
        return Greys.CLASSES
    return Greys.MIXED if numbered else Greys.GRADED


def _white_is_outline(levels: np.ndarray) -> bool:
    """Whether white is a narrow band that parts the greys from the black."""
    white, black = levels == 255, levels == 0
    grey = ~(white | black)
    width = 2 * np.count_nonzero(white) / max(1, _contact(white, ~white))
    is_narrow = width < max(8, 0.03 * np.sqrt(levels.size))
    return bool(is_narrow) and _contact(grey, white) > _contact(grey, black)


def _contact(first: np.ndarray, second: np.ndarray) -> int:
    """The length of the border between two sets of pixels."""
    return sum(
        int(np.count_nonzero(x[1:] & y[:-1]) + np.count_nonzero(x[:, 1:] & y[:, :-1]))
        for x, y in ((first, second), (second, first))
    )
