"""The folders that `evaluate` is given: where the maps and masks are, and what to call them."""

from collections.abc import Container, Iterable
from contextlib import suppress

from saliency_core.errors import UsageError
from saliency_core.inputs.datasets import Pictures, is_packed
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import OUTPUT_FOLDERS
from saliency_core.inputs.pairs import Matching, by_stem, locate_dataset, match_files
from saliency_core.inputs.sources import list_pictures
from saliency_core.io import files, urls
from saliency_core.io.lease import state_url

_PHOTOS = ("images", "imgs", "photos", "jpegimages")


def maps_folder(location: urls.Location) -> str:
    """The folder itself, or its `maps/`, `tars/` or `parquet/` if `predict` wrote it."""
    folder = urls.absolute(location)
    if is_packed(folder):
        return folder
    maps = urls.join(folder, OUTPUT_FOLDERS["map"])
    predicted = files.exists(state_url(folder))
    if files.is_dir(maps) and (predicted or files.is_dir(urls.join(folder, "results"))):
        return maps
    if predicted:
        for packed in (urls.join(folder, "tars"), urls.join(folder, "parquet")):
            if files.is_dir(packed):
                return packed
        raise UsageError(f"{urls.display(folder)} holds no maps. Predict with --save map.")
    return folder


def masks_folder(location: urls.Location) -> str:
    """The folder itself, or its masks if it is a dataset with a folder of photos too."""
    with suppress(UsageError):
        images, masks = locate_dataset(location)
        if images not in (masks, urls.absolute(location)):
            return masks
    return urls.absolute(location)


def dataset_photos(location: urls.Location, mask_suffix: str) -> Pictures:
    """The loose photos of a dataset. A folder of masks has none."""
    with suppress(UsageError):
        return match_files(*locate_dataset(location), second_suffix=mask_suffix).images
    return Pictures()


def check_not_photos(maps: str, masks: str) -> None:
    """Grey photos pass for maps one by one, but not in the folder that holds the photos."""
    beside = urls.parent(maps) == urls.parent(masks) and urls.basename(maps).lower() in _PHOTOS
    if beside and maps != masks:
        raise UsageError(
            f"{urls.display(maps)} holds the dataset's photos, and not maps. Predict first, or "
            "rename the folder if these are maps."
        )


def match_maps(
    maps: str,
    masks: str,
    map_suffix: str,
    mask_suffix: str,
    ignore: Container[str],
    listed: Iterable[Entry] | None = None,
) -> Matching:
    """Files named in `ignore` are neither maps nor masks: an earlier output may lie among them."""

    def counts(entry: Entry) -> bool:
        return entry.name.rpartition("/")[2] not in ignore

    if maps == masks and not (map_suffix or mask_suffix) and files.is_dir(maps):
        # Scoring masks against themselves is how people check a tool.
        both = by_stem(filter(counts, list_pictures(masks)))
        return Matching(both, both)
    return match_files(
        maps, masks, map_suffix, mask_suffix, None if maps == masks else listed, counts
    )
