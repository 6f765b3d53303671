"""Which photos train and which validate, by a hash of their names."""

import hashlib
import heapq
from collections.abc import Iterable

MOST_VALIDATION_PHOTOS = 300
MOST_CROSS_VALIDATED = 100
"""Up to this many photos, a share of them is too few to judge by, so each is held out in turn."""
_FEWEST_VALIDATION_PHOTOS = 2


def name_rank(name: str) -> float:
    """A number in 0-1 that depends on nothing but the name."""
    digest = hashlib.sha256(name.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def first_names(names: Iterable[str], most: int | None) -> set[str]:
    """All of the names, or at most so many."""
    return set(names if most is None else heapq.nsmallest(most, names, key=name_rank))


def fold_numbers(names: Iterable[str], folds: int) -> dict[str, int]:
    """Deal the names into folds of equal size."""
    return {name: index % folds for index, name in enumerate(sorted(set(names), key=name_rank))}


def validation_names(names: Iterable[str], share: float) -> set[str]:
    """About `share` of the names. As a dataset grows, a photo that trained never joins them."""
    # Salted, because `max_photos` first cuts a dataset down to the names of lowest rank.
    ranks = {name: name_rank(f"validation/{name}") for name in names}
    lowest = sorted(ranks, key=ranks.__getitem__)[:MOST_VALIDATION_PHOTOS]
    return {name for name in lowest if ranks[name] < share} | set(
        lowest[:_FEWEST_VALIDATION_PHOTOS]
    )
