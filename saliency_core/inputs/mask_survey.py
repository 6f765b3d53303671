"""Choosing how to read a dataset's masks, from a sample of them."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from saliency_core.errors import Forbidden, MissingFile, PictureError, UsageError
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_pixels import Greys
from saliency_core.inputs.masks import BOTH_READINGS, greys_of, reading_for
from saliency_core.inputs.members import file_of, read_picture
from saliency_core.io import urls
from saliency_core.io.batches import overlapped

_CONSIDERED, _READ = 5000, 100
_ARCHIVES = 3
"""Reading one mask may unpack its whole archive."""


def with_reading(labels: Labels, masks: Iterable[Entry]) -> Labels:
    """Add the reading that these masks call for. Raises UsageError if they leave it in doubt."""
    if labels.foreground or labels.reading or not (sample := _sample(masks)):
        return labels

    def greys(mask: Entry) -> Greys:
        try:
            return greys_of(read_picture(mask.url), labels)
        except (PictureError, MissingFile, Forbidden):  # it fails by name when it is used
            return Greys.NOTHING

    found = list(overlapped(greys, sample, sample[0].url))
    if reading := reading_for(Counter(found)):
        return labels._replace(reading=reading)
    odd = next(x for x in (Greys.MIXED, Greys.CLASSES, Greys.GRADED, Greys.TONES) if x in found)
    mask = sample[found.index(odd)]
    where = urls.display(file_of(mask.url).removesuffix(mask.name).rstrip("/"))
    raise UsageError(
        f"The masks in {where}, such as {mask.name}, can be read in two ways: white marks areas, "
        f"and there are greys like class numbers too. {BOTH_READINGS}"
    )


def _sample(masks: Iterable[Entry]) -> list[Entry]:
    usable = [mask for mask in islice(masks, _CONSIDERED) if mask.size and not mask.problem]
    archives = sorted({file_of(mask.url) for mask in usable if file_of(mask.url) != mask.url})
    passed_over = set(archives[_ARCHIVES:])
    usable = [mask for mask in usable if file_of(mask.url) not in passed_over]
    return usable[:: max(1, -(-len(usable) // _READ))]
