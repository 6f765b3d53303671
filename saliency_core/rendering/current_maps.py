"""Which files in the `maps/` of a `predict` folder are current, and whose they are."""

from collections.abc import Iterator

from saliency_core.inputs.entries import Entry
from saliency_core.inputs.names import OUTPUT_FOLDERS, contained
from saliency_core.inputs.sources import list_pictures
from saliency_core.inputs.spool import Spool
from saliency_core.io import files
from saliency_core.io.lease import state_url
from saliency_core.rendering.results import read_results


def current_maps(folder: str) -> Iterator[Entry] | None:
    """The maps in or below `folder`, each named after its photo. None if no table lists them.

    A map's own name can mislead: `x.png` may be left from a photo that has gone.
    """
    out, found, below = f"{folder}/".rpartition(f"/{OUTPUT_FOLDERS['map']}/")
    if not (found and files.exists(state_url(out))):
        return None
    photo_of = Spool()
    listed = False
    for rows in read_results(out):
        listed = True
        mapped = rows.filter(rows["map"].is_valid())
        photo_of.extend(zip(mapped["map"].to_pylist(), mapped["path"].to_pylist(), strict=True))
    if not listed:  # the first run has published nothing yet
        return None
    return (
        entry._replace(name=contained(photo).removeprefix(below))
        for entry in list_pictures(folder)
        for photo in photo_of[f"{OUTPUT_FOLDERS['map']}/{below}{entry.name}"][-1:]
    )
