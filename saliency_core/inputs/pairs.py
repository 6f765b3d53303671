"""Which mask belongs to which photo or map."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.inputs.coco_masks import is_outlines, outlines_size
from saliency_core.inputs.datasets import Pictures, by_name, is_packed, packed_pictures, the_one
from saliency_core.inputs.decoding import displayed_size
from saliency_core.inputs.entries import Companion, Entry, with_companion
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_survey import with_reading
from saliency_core.inputs.members import open_stored
from saliency_core.inputs.names import READABLE, is_system_folder, split_suffix
from saliency_core.inputs.samples import Columns, Role
from saliency_core.inputs.sources import list_pictures
from saliency_core.inputs.spool import Spool
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import Spread, in_threads

_IMAGE_FOLDER = re.compile(r"(.*[-_ ])?(images?|imgs?|im|photos?|jpegimages|rgb)", re.IGNORECASE)
_MASK_FOLDER = re.compile(
    r"(.*[-_ ])?(masks?|gts?|ground[-_ ]?truths?|annotations?|labels?)|pixelwiseGT.*"
    r"|SegmentationClass(PNG)?",
    re.IGNORECASE,
)
# Beside VOC's SegmentationClass, Annotations holds XML.
_PREFERRED = {"images": ["images"], "masks": ["masks", "segmentationclasspng", "segmentationclass"]}
_JPEG = (".jpg", ".jpeg")
_ROLE = re.compile(
    r"(^|[-_ ])((saliency[-_ ]?|sal)?maps?|preds?|predictions?|results?|masks?|gts?"
    r"|ground[-_ ]?truths?([-_ ]masks?)?|annotations?|labels?)$|^(tars|shards|parquet)$",
    re.IGNORECASE,
)


class Pair(NamedTuple):
    name: str
    """The relative stem that both files share, or the key of their sample."""
    image: Entry
    mask: Entry
    labels: Labels = Labels()
    """How to read the mask."""
    dataset: str = ""
    """Tells several datasets apart, since each has its own reading."""


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    """Sorted by name."""
    without_mask: list[str]
    without_image: list[str]

    def labelled(self, labels: Labels) -> Self:
        """Say how each mask is read: by `labels`, and by the reading that its dataset calls for.

        Without `labels`, pairs keep their own. Raises UsageError if a reading is in doubt.
        """
        datasets: dict[tuple[str, Labels], list[Entry]] = {}
        for pair in self.pairs:
            datasets.setdefault((pair.dataset, labels or pair.labels), []).append(pair.mask)
        chosen = {key: with_reading(key[1], masks) for key, masks in datasets.items()}
        pairs = [x._replace(labels=chosen[x.dataset, labels or x.labels]) for x in self.pairs]
        return replace(self, pairs=pairs)


class Match(NamedTuple):
    """A name, with whichever of its two pictures there are."""

    name: str
    image: Entry | None
    mask: Entry | None
    value: str | None = None
    """Of the field of its sample that was asked for."""


@dataclass(frozen=True)
class Matching:
    """Like a `Pairing`, but on disk."""

    images: Pictures
    """Photos or maps."""
    masks: Pictures
    photos: Pictures | None = None
    """Those that lie in the same files as the masks."""

    def __iter__(self) -> Iterator[Match]:
        for name, images, masks in by_name(self.images, self.masks):
            if images and masks:
                image, mask = the_one(images), the_one(masks)
                yield Match(name, image.entry, mask.entry, mask.value or image.value)
                continue
            for entry, value in images + masks:
                if entry.problem and is_packed(entry.url):  # it fails, for the samples it lost
                    yield Match(name, entry, entry)
                else:
                    yield Match(name, entry if images else None, entry if masks else None, value)

    def has_pairs(self) -> bool:
        both = len(self.images) and len(self.masks)
        return bool(both) and any(x and y for _, x, y in by_name(self.images, self.masks))

    def pairing(self) -> Pairing:
        pairs, without_mask, without_image = [], [], []
        for name, image, mask, _ in self:
            if image and mask:
                pairs.append(Pair(name, image, mask))
            elif image:
                without_mask.append(image.name)
            elif mask:
                without_image.append(mask.name)
        return Pairing(pairs, sorted(without_mask), sorted(without_image))


def find_pairs(
    dataset: urls.Location | Sequence[urls.Location] | None = None,
    *,
    images: urls.Location | None = None,
    masks: urls.Location | None = None,
    mask_suffix: str = "",
    image_column: str | None = None,
) -> Pairing:
    """Pair a dataset's photos and masks, or those of two places. At least one pair is found.

    Read them with `members.read_picture`. Of several datasets, each name starts with its dataset's.
    """

    def pairing(one: urls.Location | None) -> Pairing:
        return match_photos(one, images, masks, mask_suffix, Columns(photo=image_column)).pairing()

    if dataset is None or isinstance(dataset, str | os.PathLike):
        return pairing(dataset)
    if len(dataset) < 2:
        return pairing(next(iter(dataset), None))
    found = [pairing(each) for each in dataset]
    joined = Pairing([], [], [])
    for prefix, each in zip(distinct_names(dataset), found, strict=True):
        joined.pairs.extend(_under(prefix, pair) for pair in each.pairs)
        joined.without_mask.extend(f"{prefix}/{name}" for name in each.without_mask)
        joined.without_image.extend(f"{prefix}/{name}" for name in each.without_image)
    joined.pairs.sort()
    return joined


def match_photos(
    dataset: urls.Location | None,
    images: urls.Location | None,
    masks: urls.Location | None,
    mask_suffix: str,
    columns: Columns,
    spread: Spread = in_threads,
) -> Matching:
    """What `find_pairs` finds, for datasets of any size."""
    if dataset is not None and images is None and masks is None:
        images, masks = locate_dataset(dataset)
    elif dataset is not None or images is None or masks is None:
        raise UsageError("Give either a dataset folder, or both --images and --masks.")
    found = match_files(images, masks, second_suffix=mask_suffix)
    found = or_packed(found, dataset or images, dataset or masks, "photo", columns, spread)
    if not found.has_pairs():
        for _, (photo, *_) in found.images:
            if photo.entry.problem:
                raise UsageError(f"{urls.display(photo.entry.url)}: {photo.entry.problem}")
        where = (dataset, dataset) if found.photos is not None and dataset else (images, masks)
        raise UsageError(_why_no_pairs(found.pairing(), *map(urls.display, where)))
    return found


def or_packed(
    loose: Matching,
    first: urls.Location,
    second: urls.Location,
    role: Role,
    columns: Columns,
    spread: Spread = in_threads,
) -> Matching:
    """Unless loose files make pairs: with the tars, Parquet or COCO at either place."""
    if loose.has_pairs():
        return loose
    same = urls.absolute(first) == urls.absolute(second)
    roles: list[Role] = ["mask", "photo", role] if same else ["mask", "photo"]
    packed, found = packed_pictures(second, roles, columns, spread), loose
    if len(packed["mask"]):
        found = Matching(loose.images, packed["mask"], packed["photo"])
    if not same and not found.has_pairs():
        packed = packed_pictures(first, [role], columns, spread)
    elif not same:
        return found
    return replace(found, images=packed[role]) if len(packed[role]) else found


def name_of(location: urls.Location, besides: str = "") -> str:
    """The nearest name in a path that says more than "maps" or "masks", and is not `besides`."""
    parts = _telling_parts(location)
    return next(
        (name for name in parts if name.lower() != besides.lower()), urls.basename(location)
    )


def distinct_names(locations: Sequence[urls.Location], plain: bool = False) -> list[str]:
    """Like `name_of`, with as much of the path as tells them apart. `plain` skips no part."""
    whole = [urls.display(urls.absolute(each)).split("/")[::-1] for each in locations]
    paths = [_telling_parts(each) for each in locations]
    paths = whole if plain or len(set(map(tuple, paths))) < len(paths) else paths
    names = []
    for number, path in enumerate(paths):
        others = paths[:number] + paths[number + 1 :]
        if path in others:
            raise UsageError(f"{urls.display(locations[number])} is given twice.")
        depth = next(n for n in range(1, len(path) + 2) if all(x[:n] != path[:n] for x in others))
        names.append("-".join(reversed(path[:depth])))
    return names


def locate_dataset(dataset: urls.Location) -> tuple[str, str]:
    """The folder of photos and the folder of masks: the same one if they lie side by side."""
    if is_packed(root := _place(dataset)):
        return root, root
    folders = [
        found
        for found in listing.list_dir(root)
        if found.is_dir and not is_system_folder(found.name)
    ]
    images = _only([found for found in folders if _IMAGE_FOLDER.fullmatch(found.name)], "images")
    masks = _only([found for found in folders if _MASK_FOLDER.fullmatch(found.name)], "masks")
    return images or root, masks or images or root


def pair_folders(
    first: urls.Location, second: urls.Location, first_suffix: str = "", second_suffix: str = ""
) -> Pairing:
    return match_files(first, second, first_suffix, second_suffix).pairing()


def match_files(
    first: urls.Location,
    second: urls.Location,
    first_suffix: str = "",
    second_suffix: str = "",
    listed: Iterable[Entry] | None = None,
    counts: Callable[[Entry], bool] | None = None,
) -> Matching:
    """Match loose photos or maps with masks by relative stem, less the suffix that each side adds.

    `listed` takes the place of the first folder's listing. `counts` chooses among the files.
    """
    first, second = _place(first), _place(second)
    images = _loose(first) if listed is None else listed
    masks: Iterable[Entry]
    if first == second:
        suffixes = first_suffix, second_suffix
        images = (entry for entry in images if not _is_mask(entry, *suffixes))
        masks = (entry for entry in _loose(second) if _is_mask(entry, *suffixes))
    else:
        images = _outside(images, second, first)
        masks = _outside(_without_photos(_loose(second)), first, second)
    images, masks = filter(counts, images), filter(counts, masks)
    return Matching(by_stem(images, first_suffix), by_stem(masks, second_suffix))


def by_stem(entries: Iterable[Entry], added: str = "") -> Pictures:
    added = _bare(added)
    stems = ((split_suffix(entry.name)[0], entry) for entry in entries)
    return Pictures((stem.removesuffix(added), x) for stem, x in stems if stem.endswith(added))


def with_companions(pairs: Iterable[Pair], companion: Companion | None) -> list[Pair]:
    return [pair._replace(image=with_companion(pair.image, companion)) for pair in pairs]


def check_pair(pair: Pair) -> str | None:
    """What the two headers show to be wrong with a pair, if anything."""
    sizes = []
    for role, entry in (("photo", pair.image), ("mask", pair.mask)):
        if entry.problem:
            return f"Bad {role}: {entry.problem}"
        try:
            sizes.append("{}x{}".format(*stored_size(entry.url)))
        except (PictureError, MissingFile, Forbidden) as error:
            return f"Bad {role}: {error}"
    if sizes[0] != sizes[1]:
        return f"Mask of another size: it is {sizes[1]}, and the photo is {sizes[0]}."
    return None


def stored_size(url: str) -> tuple[int, int]:
    """The width and height of a photo, map or mask, from its header."""
    with open_stored(url) as file:
        outlines = is_outlines(file.read(16))
        file.seek(0)
        return outlines_size(file.read()) if outlines else displayed_size(file)


def _under(prefix: str, pair: Pair) -> Pair:
    image, mask = (x._replace(name=f"{prefix}/{x.name}") for x in (pair.image, pair.mask))
    return Pair(f"{prefix}/{pair.name}", image, mask, dataset=prefix)


def _telling_parts(location: urls.Location) -> list[str]:
    """From the last on."""
    *folders, last = urls.display(urls.absolute(location)).split("/")
    if is_packed(location):
        last = re.split(r"[-_]?[*?\[{]", split_suffix(last)[0])[0]
        last = "" if last.startswith(("instances_default", "_annotations")) else last
    return [name for part in (last, *reversed(folders)) if (name := _ROLE.sub("", part))]


def _loose(place: str) -> Iterator[Entry]:
    return iter(()) if is_packed(place) else list_pictures(place)


def _outside(entries: Iterable[Entry], other: str, own: str) -> Iterator[Entry]:
    """Less those of another folder, if that lies within their own."""
    nested = other.startswith(own + "/")
    return (entry for entry in entries if not (nested and entry.url.startswith(other + "/")))


def _place(location: urls.Location) -> str:
    folder = urls.absolute(location)
    if not (files.is_dir(folder) or is_packed(folder)):
        raise UsageError(f"There is no folder at {urls.display(folder)}.")
    return folder


def _only(folders: list[listing.FileInfo], role: str) -> str | None:
    for name in _PREFERRED[role]:
        folders = [found for found in folders if found.name.lower() == name] or folders
    if len(folders) > 1:
        raise UsageError(
            f"Both {folders[0].name} and {folders[1].name} could hold the {role} of "
            f"{urls.display(urls.parent(folders[0].url))}: move or rename one of them."
        )
    return folders[0].url if folders else None


def _is_mask(entry: Entry, image_suffix: str, mask_suffix: str) -> bool:
    """Where photos and masks lie side by side."""
    stem, suffix = split_suffix(entry.name)
    if mask_suffix:
        return stem.endswith(_bare(mask_suffix))
    return not stem.endswith(_bare(image_suffix)) if image_suffix else suffix in (".png", ".bmp")


def _without_photos(masks: Iterable[Entry]) -> Iterator[Entry]:
    """Once any JPEG has a PNG beside it, the folder's JPEGs are photos and not masks."""
    pngs, jpegs = Spool(), Spool()
    for entry in masks:
        stem, suffix = split_suffix(entry.name)
        if suffix in _JPEG:
            jpegs.add(stem, tuple(entry))
            continue
        if suffix == ".png":
            pngs.add(stem, True)
        yield entry
    if not any(pngs[stem] for stem, _ in jpegs):
        yield from (Entry(*entry) for _, entries in jpegs for entry in entries)


def _bare(suffix: str) -> str:
    """`_mask.png` means the same as `_mask`."""
    stem, ending = split_suffix("_" + suffix)
    return stem[1:] if ending in READABLE else suffix


def _why_no_pairs(pairing: Pairing, images: str, masks: str) -> str:
    if images == masks and not (pairing.without_mask and pairing.without_image):
        return (
            f"Found no photos with masks in {images}: put them in images/ and masks/, "
            "or give --mask-suffix. A tar needs KEY.jpg with "
            "KEY.mask.png, and Parquet a column of photos and one of masks."
        )
    if not pairing.without_mask:
        return f"There are no photos in {images}."
    if not pairing.without_image:
        return f"There are no masks in {masks}, or none that end in the --mask-suffix."
    return (
        f"No mask in {masks} is named like a photo (compare {pairing.without_image[0]} with "
        f"{pairing.without_mask[0]}): if masks add an ending such as _mask, give --mask-suffix."
    )
