"""Keep the photos of test sets out of training."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import Pair
from saliency_core.inputs.photos import decode_photo
from saliency_core.io import urls
from saliency_core.metrics.leakage import find_copies, fingerprint
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Job, Work

NAMED_LEAKS = 3
Prints = dict[str, np.ndarray]


class Leak(NamedTuple):
    name: str
    test_set: str
    test_name: str


@dataclass(frozen=True)
class LeakSummary:
    kept: list[Pair]
    leaks: list[Leak]

    def describe(self) -> str:
        total = len(self.kept) + len(self.leaks)
        if not self.leaks:
            return f"None of the {total:,} training photos is in a test set."
        named = [f"{name} is {test}/{twin}" for name, test, twin in self.leaks[:NAMED_LEAKS]]
        return (
            f"Left out of training, being in a test set too: {len(self.leaks):,} of {total:,} "
            f"photos ({', '.join(named)}{', …' if self.leaks[NAMED_LEAKS:] else ''})."
        )


@dataclass(frozen=True)
class FingerprintJob(Job[list[str], Prints]):
    sample: str
    label = "Looking for leaks"
    seconds_per_unit = 0.005

    def check(self) -> None:
        read_picture(self.sample)

    def run(self, shard: Sequence[str], work: Work) -> Prints:
        prints = {}
        for url in shard:
            # A photo that cannot be read cannot leak, and the stage that needs it will name it.
            unreadable = suppress(PictureError, MissingFile, Forbidden)
            with unreadable, work.guard(urls.display(url)):
                prints[url] = fingerprint(decode_photo(read_picture(url)).pixels)
        return prints


def find_leaks(
    train: Sequence[Pair], tests: Mapping[str, Sequence[Pair]], *, cluster: Cluster
) -> LeakSummary:
    """Find the training photos that a test set has too, also re-encoded, resized or mirrored."""
    origins = {pair.image.url: (test, pair.name) for test in tests for pair in tests[test]}
    known: Prints = {}
    for prints in _fingerprints(list(origins), cluster):
        known |= prints
    twins: dict[str, tuple[str, str]] = {}
    if urls := sorted(known):
        matrix = np.stack([known[url] for url in urls])
        for prints in filter(None, _fingerprints([pair.image.url for pair in train], cluster)):
            rows = zip(prints, find_copies(np.stack(list(prints.values())), matrix), strict=True)
            twins |= {url: origins[urls[row]] for url, row in rows if row >= 0}
    return LeakSummary(
        [pair for pair in train if pair.image.url not in twins],
        [Leak(pair.name, *twins[pair.image.url]) for pair in train if pair.image.url in twins],
    )


def _fingerprints(urls: list[str], cluster: Cluster) -> Iterator[Prints]:
    if urls:
        job = FingerprintJob(urls[0])
        yield from cluster.map_items(job, urls)
