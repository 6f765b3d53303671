"""Which mask belongs to which photo or map."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.inputs.decoding import displayed_size
from saliency_core.inputs.entries import Companion, Entry, with_companion
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.names import READABLE, is_system_folder, split_suffix
from saliency_core.inputs.sources import list_pictures
from saliency_core.io import files, listing, urls

_IMAGE_FOLDER = re.compile(r"(.*[-_ ])?(images?|imgs?|im|photos?|jpegimages|rgb)", re.IGNORECASE)
_MASK_FOLDER = re.compile(
    r"(.*[-_ ])?(masks?|gts?|ground[-_ ]?truths?|annotations?|labels?)|pixelwiseGT.*"
    r"|SegmentationClass(PNG)?",
    re.IGNORECASE,
)
# Beside VOC's SegmentationClass, Annotations holds XML.
_PREFERRED = {"images": ["images"], "masks": ["masks", "segmentationclasspng", "segmentationclass"]}
_JPEG = (".jpg", ".jpeg")


class Pair(NamedTuple):
    name: str
    """The relative stem that both files share."""
    image: Entry
    mask: Entry
    labels: Labels = Labels()
    """How to read the mask."""


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    """Sorted by name."""
    without_mask: list[str]
    without_image: list[str]

    def labelled(self, labels: Labels) -> Self:
        """With masks that are read by `labels`, if those say anything."""
        if not labels:
            return self
        return replace(self, pairs=[pair._replace(labels=labels) for pair in self.pairs])


def find_pairs(
    dataset: urls.Location | None = None,
    *,
    images: urls.Location | None = None,
    masks: urls.Location | None = None,
    mask_suffix: str = "",
) -> Pairing:
    """Pair a dataset's photos and masks, or those of two folders. At least one pair is found."""
    if dataset is not None and images is None and masks is None:
        images, masks = locate_dataset(dataset)
    elif dataset is not None or images is None or masks is None:
        raise UsageError("Give either a dataset folder, or both --images and --masks.")
    pairing = pair_folders(images, masks, second_suffix=mask_suffix)
    if not pairing.pairs:
        raise UsageError(_why_no_pairs(pairing, urls.display(images), urls.display(masks)))
    return pairing


def locate_dataset(dataset: urls.Location) -> tuple[str, str]:
    """The folder of photos and the folder of masks: the same one if they lie side by side."""
    root = _folder(dataset)
    folders = [
        found
        for found in listing.list_dir(root)
        if found.is_dir and not is_system_folder(found.name)
    ]
    images = _only([found for found in folders if _IMAGE_FOLDER.fullmatch(found.name)], "images")
    masks = _only([found for found in folders if _MASK_FOLDER.fullmatch(found.name)], "masks")
    return images or root, masks or images or root


def pair_folders(
    first: urls.Location,
    second: urls.Location,
    first_suffix: str = "",
    second_suffix: str = "",
    listed: list[Entry] | None = None,
) -> Pairing:
    """Pair photos or maps with masks by relative stem, less the suffix that each side adds.

    `listed` takes the place of the first folder's listing.
    """
    first, second = _folder(first), _folder(second)
    images = list(list_pictures(first)) if listed is None else listed
    if first == second:
        images, masks = _side_by_side(images, first_suffix, second_suffix)
    else:
        masks = _without_photos(list(list_pictures(second)))
        if second.startswith(first + "/"):
            images = [entry for entry in images if not entry.url.startswith(second + "/")]
        if first.startswith(second + "/"):
            masks = [entry for entry in masks if not entry.url.startswith(first + "/")]
    by_image, by_mask = _by_stem(images, first_suffix), _by_stem(masks, second_suffix)
    return Pairing(
        [
            Pair(stem, _single(by_image[stem]), _single(by_mask[stem]))
            for stem in sorted(by_image.keys() & by_mask.keys())
        ],
        sorted(entry.name for stem in by_image.keys() - by_mask.keys() for entry in by_image[stem]),
        sorted(entry.name for stem in by_mask.keys() - by_image.keys() for entry in by_mask[stem]),
    )


def with_companions(pairs: Iterable[Pair], companion: Companion | None) -> list[Pair]:
    return [pair._replace(image=with_companion(pair.image, companion)) for pair in pairs]


def check_pair(pair: Pair) -> str | None:
    """What the two headers show to be wrong with a pair, if anything."""
    sizes = []
    for role, entry in (("photo", pair.image), ("mask", pair.mask)):
        try:
            with files.open_read(entry.url) as file:
                sizes.append("{}x{}".format(*displayed_size(file)))
        except (PictureError, MissingFile, Forbidden) as error:
            return f"Bad {role}: {error}"
    if sizes[0] != sizes[1]:
        return f"Mask of another size: it is {sizes[1]}, and the photo is {sizes[0]}."
    return None


def _folder(location: urls.Location) -> str:
    folder = urls.absolute(location)
    if not files.is_dir(folder):
        raise UsageError(f"There is no folder at {urls.display(folder)}.")
    return folder


def _only(folders: list[listing.FileInfo], role: str) -> str | None:
    for name in _PREFERRED[role]:
        folders = [found for found in folders if found.name.lower() == name] or folders
    if len(folders) > 1:
        raise UsageError(
            f"Both {folders[0].name} and {folders[1].name} could hold the {role} of "
            f"{urls.display(urls.parent(folders[0].url))}: choose with --images and --masks."
        )
    return folders[0].url if folders else None


def _side_by_side(
    entries: list[Entry], image_suffix: str, mask_suffix: str
) -> tuple[list[Entry], list[Entry]]:
    def is_mask(entry: Entry) -> bool:
        stem, suffix = split_suffix(entry.name)
        if mask_suffix:
            return stem.endswith(_bare(mask_suffix))
        return (
            not stem.endswith(_bare(image_suffix)) if image_suffix else suffix in (".png", ".bmp")
        )

    return [e for e in entries if not is_mask(e)], [e for e in entries if is_mask(e)]


def _without_photos(masks: list[Entry]) -> list[Entry]:
    """Once any JPEG has a PNG beside it, the folder's JPEGs are photos and not masks."""
    split = [split_suffix(entry.name) for entry in masks]
    pngs = {stem for stem, suffix in split if suffix == ".png"}
    if not any(suffix in _JPEG and stem in pngs for stem, suffix in split):
        return masks
    return [entry for entry, (_, suffix) in zip(masks, split, strict=True) if suffix not in _JPEG]


def _bare(suffix: str) -> str:
    """`_mask.png` means the same as `_mask`."""
    stem, ending = split_suffix("_" + suffix)
    return stem[1:] if ending in READABLE else suffix


def _by_stem(entries: Iterable[Entry], added: str) -> dict[str, list[Entry]]:
    added = _bare(added)
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        stem = split_suffix(entry.name)[0]
        if stem.endswith(added):
            # macOS spells accents apart from their letters, and others do not.
            stem = unicodedata.normalize("NFC", stem.removesuffix(added))
            groups.setdefault(stem, []).append(entry)
    return groups


def _single(entries: list[Entry]) -> Entry:
    """The one file of a stem. A raw file beside its JPEG does not count."""
    readable = [entry for entry in entries if split_suffix(entry.name)[1] in READABLE] or entries
    if len(readable) == 1:
        return readable[0]
    raise UsageError(
        f"{urls.display(readable[0].url)} and {readable[1].name} differ only in their suffix, "
        "so it is unclear which to pair: rename or remove one."
    )


def _why_no_pairs(pairing: Pairing, images: str, masks: str) -> str:
    if images == masks and not (pairing.without_mask and pairing.without_image):
        return (
            f"Found no photos with masks in {images}: put them in images/ and masks/, "
            "or give --images and --masks, or --mask-suffix."
        )
    if not pairing.without_mask:
        return f"There are no photos in {images}."
    if not pairing.without_image:
        return f"There are no masks in {masks}, or none that end in the --mask-suffix."
    return (
        f"No mask in {masks} is named like a photo (compare {pairing.without_image[0]} with "
        f"{pairing.without_mask[0]}): if masks add an ending such as _mask, give --mask-suffix."
    )
