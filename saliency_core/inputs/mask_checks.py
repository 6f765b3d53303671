"""Mistakes in a dataset that would waste a training, found before it starts."""

import random
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.inputs.mask_pixels import AmbiguousMask
from saliency_core.inputs.masks import TRIMAP_ADVICE, decode_labelled
from saliency_core.inputs.members import file_of, read_picture
from saliency_core.inputs.pairs import Pair
from saliency_core.inputs.photos import decode_photo
from saliency_core.inputs.tones import border, brightest_channel, flat_pixels
from saliency_core.io import urls
from saliency_core.io.batches import overlapped

_MASKS_READ, _PHOTOS_READ = 100, 12
_UNREADABLE = (PictureError, MissingFile, Forbidden)  # training names these by itself
_WAY_THROUGH = "If they are as you mean them, give --unusual-masks (unusual_masks = true in TOML)."


def check_masks(pairs: Sequence[Pair], may_be_empty: bool = False) -> list[str]:
    """Refuse a dataset if a sample of its masks looks wrong as a whole. Returns lesser doubts."""
    if not pairs:
        return []
    sample = random.Random(0).sample(pairs, min(_MASKS_READ, len(pairs)))
    first = sample[0].mask
    sample.sort()  # neighbours in a file are read together
    where = urls.display(file_of(first.url).removesuffix(first.name).rstrip("/"))
    swapped = list(overlapped(_is_swapped, sample[:: -(-len(sample) // _PHOTOS_READ)], first.url))
    if 2 * sum(swapped) > len(swapped):
        raise UsageError(
            f"Photos and masks look swapped: the masks in {where} have more detail than their "
            f"photos, which are as flat as masks. {_WAY_THROUGH}"
        )
    looks = dict(zip(sample, overlapped(_look, sample, first.url), strict=True))
    ambiguous = [pair for pair, look in looks.items() if isinstance(look, AmbiguousMask)]
    if 2 * len(ambiguous) > len(sample):
        raise UsageError(
            f"Most masks in {where} cannot be used. {ambiguous[0].mask.name}: {looks[ambiguous[0]]}"
        )
    read = sum(isinstance(look, str) for look in looks.values())
    many = min(read, max(2, read / 4))
    for kind, enough, what in (
        ("full", many, "are all white: the object fills the picture"),
        (
            "inverted",
            many,
            "look inverted: the object takes up the picture's frame. If the object is black, "
            "give --foreground 0-127",
        ),
        ("empty", np.inf if may_be_empty else read, "are empty: no pixel counts as object"),
    ):
        found = [pair.mask.name for pair, look in looks.items() if look == kind]
        if found and len(found) >= enough:
            raise UsageError(
                f"{len(found)} of {read} masks read in {where}, such as {found[0]}, {what}. "
                f"{_WAY_THROUGH}"
            )
    return [f"There are trimaps in {where}. {TRIMAP_ADVICE}"] if "trimap" in looks.values() else []


def _look(pair: Pair) -> str | Exception:
    try:
        foreground, ignored, is_trimap, *_ = decode_labelled(
            read_picture(pair.mask.url), pair.labels
        )
    except _UNREADABLE as error:
        return error.with_traceback(None)
    known = np.ones_like(foreground) if ignored is None else ~ignored
    share, framing = foreground.sum() / known.sum(), border(foreground).sum()
    if share > 0.99:
        return "full"
    # A close-up also reaches the frame, but covers no more of it than of the picture.
    if framing > max(0.75, share) * border(known).sum():
        return "inverted"
    return "empty" if not share else "trimap" if is_trimap else "usual"


def _is_swapped(pair: Pair) -> bool:
    with suppress(*_UNREADABLE):
        photo = _flat_share(pair.image.url)
        return photo > 0.6 and photo > _flat_share(pair.mask.url) + 0.1
    return False


def _flat_share(url: str) -> float:
    pixels = decode_photo(read_picture(url)).pixels
    return float(flat_pixels(brightest_channel(pixels)).mean())
