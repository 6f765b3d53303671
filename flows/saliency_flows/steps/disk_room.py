"""Whether the disks can hold what a run is about to write."""

import shutil
from collections import Counter
from collections.abc import Iterable

from rich.filesize import decimal

from saliency_core.errors import UsageError
from saliency_core.io import urls

Need = tuple[str, int]
"""A folder that exists, and the bytes that are to be written there."""


def require_room(needs: Iterable[Need]) -> None:
    """Object stores do not say how much they can take, so only local folders are checked."""
    by_disk: Counter[int] = Counter()
    for folder, size in needs:
        if urls.is_local(folder):
            path = urls.local_path(folder)
            by_disk[disk := path.stat().st_dev] += size
            if by_disk[disk] > (free := shutil.disk_usage(path).free):
                raise UsageError(
                    f"The disk of {urls.display(folder)} has {decimal(free)} free, and this needs "
                    f"about {decimal(by_disk[disk])}. Make room, store features on another disk, "
                    "or set training.max_photos in a recipe."
                )
