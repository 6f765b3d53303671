"""The part of an evaluation that runs on workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.inputs.decoding import displayed_size
from saliency_core.inputs.maps import decode_map, fit_to_mask
from saliency_core.inputs.masks import Mask, decode_labelled
from saliency_core.inputs.pairs import Pair
from saliency_core.io import files
from saliency_core.io.batches import overlapped
from saliency_core.metrics.photo import PhotoScores, score_photo
from saliency_core.metrics.totals import Totals
from saliency_flows.cluster.jobs import Job, Work

SECONDS_PER_PAIR, SECONDS_PER_PIXEL = 0.002, 3e-8
USUAL_PIXELS = 400 * 300

T = TypeVar("T")


class Scored(NamedTuple):
    totals: Totals
    rows: pa.Table
    failures: list[tuple[str, str]]


class Fetched(NamedTuple):
    """A pair with each file's bytes, or the reason why there are none."""

    pair: Pair
    saliency: bytes | str
    mask: bytes | str

    @classmethod
    def of(cls, pair: Pair) -> Self:
        return cls(pair, _bytes_or_cause(pair.image.url), _bytes_or_cause(pair.mask.url))

    def decode(self) -> tuple[np.ndarray, Mask, bool]:
        """The map at its mask's size, the mask, and whether the map was resized."""
        saliency = _decoded(decode_map, self.saliency, f"map {self.pair.image.name}")
        decode = partial(decode_labelled, labels=self.pair.labels)
        mask = _decoded(decode, self.mask, f"mask {self.pair.mask.name}")
        return fit_to_mask(saliency, mask.foreground), mask, saliency.shape != mask.foreground.shape


@dataclass(frozen=True)
class ScoreJob(Job[list[Pair], Scored]):
    sample: Pair
    seconds_per_unit: float
    label = "Evaluating"

    @classmethod
    def like(cls, sample: Pair) -> Self:
        """Costs go by one mask's size, which differs a hundredfold between datasets."""
        try:
            with files.open_read(sample.mask.url) as file:
                pixels = math.prod(displayed_size(file))
        except (PictureError, MissingFile, Forbidden):
            pixels = USUAL_PIXELS
        return cls(sample, SECONDS_PER_PAIR + SECONDS_PER_PIXEL * pixels)

    def check(self) -> None:
        for entry in (self.sample.image, self.sample.mask):
            files.read_bytes(entry.url)

    def run(self, shard: Sequence[Pair], work: Work) -> Scored:
        photos, rows, failures = [], [], []
        for fetched in overlapped(Fetched.of, shard, self.sample.image.url):
            name = fetched.pair.name
            try:
                with work.guard(name):
                    saliency, mask, resized = fetched.decode()
                    scores = score_photo(saliency, mask.foreground, mask.ignored)
            except PictureError as error:
                failures.append((name, str(error)))
            else:
                photos.append((name, scores))
                rows.append(_row(name, scores, mask, resized))
        return Scored(Totals.of(photos), pa.Table.from_pylist(rows), failures)


def _bytes_or_cause(url: str) -> bytes | str:
    try:
        return files.read_bytes(url)
    except (MissingFile, Forbidden) as error:
        return str(error)


def _decoded(decode: Callable[[bytes], T], data: bytes | str, what: str) -> T:
    if isinstance(data, str):
        raise PictureError(data)
    try:
        return decode(data)
    except PictureError as error:
        raise PictureError(f"Bad {what}. {error}") from None


def _row(name: str, photo: PhotoScores, mask: Mask, resized: bool) -> dict[str, Any]:
    height, width = mask.foreground.shape
    return {
        "name": name,
        "max_f": float(photo.curves["f"].max()),
        "mean_f": float(photo.curves["f"].mean()),
        "max_e": float(photo.curves["e"].max()),
        "mean_e": float(photo.curves["e"].mean()),
        **photo.scores,
        "object_share": photo.object_share,
        "touches_border": photo.touches_border,
        "map_mean": photo.map_mean,
        "width": width,
        "height": height,
        "resized": resized,
        "mask_digest": mask.digest(),
        "ignored_share": 0.0 if mask.ignored is None else float(mask.ignored.mean()),
        "is_trimap": mask.is_trimap,
    }
