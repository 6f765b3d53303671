"""The folders that `evaluate` is given: where the maps and masks are, and what to call them."""

from collections.abc import Container
from contextlib import suppress

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import OUTPUT_FOLDERS, split_suffix
from saliency_core.inputs.pairs import Pair, Pairing, locate_dataset, match_files
from saliency_core.inputs.sources import list_pictures
from saliency_core.io import files, urls
from saliency_core.io.lease import state_url

_PHOTOS = ("images", "imgs", "photos", "jpegimages")


def maps_folder(location: urls.Location) -> str:
    """The folder itself, or its `maps/` if `predict` wrote it."""
    folder = urls.absolute(location)
    maps = urls.join(folder, OUTPUT_FOLDERS["map"])
    predicted = files.exists(state_url(folder))
    if files.is_dir(maps) and (predicted or files.is_dir(urls.join(folder, "results"))):
        return maps
    if predicted:
        raise UsageError(f"{urls.display(folder)} holds no maps. Predict with --save map.")
    return folder


def masks_folder(location: urls.Location) -> str:
    """The folder itself, or its masks if it is a dataset with a folder of photos too."""
    with suppress(UsageError):
        images, masks = locate_dataset(location)
        if images not in (masks, urls.absolute(location)):
            return masks
    return urls.absolute(location)


def check_not_photos(maps: str, masks: str) -> None:
    """Grey photos pass for maps one by one, but not in the folder that holds the photos."""
    beside = urls.parent(maps) == urls.parent(masks) and urls.basename(maps).lower() in _PHOTOS
    if beside and maps != masks:
        raise UsageError(
            f"{urls.display(maps)} holds the dataset's photos, and not maps. Predict first, or "
            "rename the folder if these are maps."
        )


def pair_maps(
    maps: str,
    masks: str,
    map_suffix: str,
    mask_suffix: str,
    ignore: Container[str],
    listed: list[Entry] | None = None,
) -> Pairing:
    """Files named in `ignore` are neither maps nor masks: an earlier output may lie among them."""

    def counts(name: str) -> bool:
        return name.rpartition("/")[2] not in ignore

    if maps == masks and not (map_suffix or mask_suffix) and files.is_dir(maps):
        # Scoring masks against themselves is how people check a tool.
        entries = (entry for entry in list_pictures(masks) if counts(entry.name))
        return Pairing(sorted(Pair(split_suffix(e.name)[0], e, e) for e in entries), [], [])
    found = match_files(
        maps, masks, map_suffix, mask_suffix, None if maps == masks else listed
    ).pairing()
    return Pairing(
        found.pairs, [*filter(counts, found.without_mask)], [*filter(counts, found.without_image)]
    )
