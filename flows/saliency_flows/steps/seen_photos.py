"""Which photos a model learned from, so that it is never judged on them."""

from collections.abc import Sequence

from saliency_core.inputs.content import read_photos
from saliency_core.inputs.pairs import Pair
from saliency_core.models.base import Model
from saliency_core.models.harf import Harf
from saliency_core.models.selection import MOST_CROSS_VALIDATED

_KEY, _DIGITS = "photo_digests", 12


def record(pairs: Sequence[Pair], start: Harf | None) -> dict[str, list[str]]:
    """Return the entry for a model's `trained_on`.

    A large dataset is left out: its photos keep their roles as it grows.
    """
    ours = _digests(pairs) if len(pairs) <= MOST_CROSS_VALIDATED else []
    seen = sorted({*ours, *_seen_by(start)} - {""})
    return {_KEY: seen} if seen else {}


def unseen_by(model: Model, pairs: Sequence[Pair]) -> list[Pair]:
    """Return the pairs whose photos the model is not known to have learned from."""
    if not (seen := _seen_by(model)):
        return list(pairs)
    return [pair for pair, digest in zip(pairs, _digests(pairs), strict=True) if digest not in seen]


def _seen_by(model: Model | None) -> set[str]:
    return set(model.trained_on.get(_KEY, ())) if isinstance(model, Harf) else set()


def _digests(pairs: Sequence[Pair]) -> list[str]:
    return [(each.digest or "")[:_DIGITS] for each in read_photos([x.image for x in pairs])]
