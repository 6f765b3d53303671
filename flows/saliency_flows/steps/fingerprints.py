"""Digests that tell an experiment whether its inputs have changed."""

import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from saliency_core.inputs.content import read_photos
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import Pair
from saliency_core.io.digests import digest_of
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Job, Work

_COMPUTED_AS_IN = "0.1.0"
"""The oldest release whose finished steps still stand. Raising it has them all done again."""


def fingerprint(*parts: object) -> str:
    return digest_of(json.dumps([_COMPUTED_AS_IN, *parts], sort_keys=True).encode())


def as_listed(pairs: Iterable[Pair]) -> list[list[str]]:
    """What the listing says of each pair. A file that it says nothing of always seems changed."""
    return [
        [
            pair.name,
            *(entry.signature or uuid.uuid4().hex for entry in (pair.image, pair.mask)),
            *_labels(pair),
            *_column(pair.image),
        ]
        for pair in pairs
    ]


def as_read(pairs: Sequence[Pair], cluster: Cluster) -> list[list[str | None]]:
    """The name of each pair, and the digests of its two files."""
    entries = [entry for pair in pairs for entry in (pair.image, pair.mask)]
    job = _Digesting(entries[0])
    digests: dict[str, str | None] = {}
    for found in cluster.map_items(job, entries):
        digests |= found
    return [
        [pair.name, digests[pair.image.url], digests[pair.mask.url], *_labels(pair)]
        for pair in pairs
    ]


def _column(photo: Entry) -> list[str]:
    """Another column of a Parquet file has the same listing."""
    return [photo.url.rpartition(",")[2]] if "#!cell=" in photo.url else []


def _labels(pair: Pair) -> list[str]:
    """Nothing by default, so that steps finished before there were labels stay finished."""
    named = [json.dumps(pair.labels.named)] if pair.labels else []
    return named + ["graded"] * (pair.labels.reading == "graded")


@dataclass(frozen=True)
class _Digesting(Job[list[Entry], dict[str, str | None]]):
    example: Entry

    label = "Looking for changes"
    unit = "files"
    seconds_per_unit = 0.001

    def run(self, shard: list[Entry], work: Work) -> dict[str, str | None]:
        contents = zip(shard, read_photos(shard), strict=True)
        return {entry.url: content.digest for entry, content in contents}

    def check(self) -> None:
        read_picture(self.example.url)
