"""The part of an evaluation that runs on workers: scoring pairs, and summing their scores."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from saliency_core.errors import Forbidden, MissingFile, PictureError
from saliency_core.inputs.content import Content, read_photos
from saliency_core.inputs.entries import Entry
from saliency_core.inputs.maps import decode_map, fit_to_mask
from saliency_core.inputs.masks import Mask, decode_labelled
from saliency_core.inputs.members import require_visible
from saliency_core.inputs.pairs import Pair, stored_size
from saliency_core.io import files, urls
from saliency_core.io.digests import digest_of
from saliency_core.metrics.totals import Totals
from saliency_core.reports.evaluation import Group
from saliency_core.reports.evaluation_report import example_pictures
from saliency_core.reports.evaluation_sources import SOURCES
from saliency_core.reports.score_rows import Row, mask_columns, named_scores, score_row
from saliency_core.reports.stored_scores import commit_rows
from saliency_flows.cluster.jobs import Job, Work

SECONDS_PER_PAIR, SECONDS_PER_PIXEL = 0.0007, 1.5e-8
USUAL_PIXELS = 400 * 300

T = TypeVar("T")


class Wanted(NamedTuple):
    pair: Pair
    signature: str = ""
    earlier: tuple[Row, ...] = ()
    """Rows of this name. One stands if the files were only touched or moved."""
    photo: Entry | None = None
    """To show beside the map."""


@dataclass(frozen=True)
class Fetched:
    wanted: Wanted
    image: Content
    mask: Content
    digest: str

    @cached_property
    def unchanged(self) -> Row | None:
        """An earlier row of the same files, provided that the mask is still read as it was."""
        if same := [row for row in self.wanted.earlier if row["digest"] == self.digest]:
            with suppress(PictureError):
                now = mask_columns(self.decode_mask())
                return next((x | now for x in same if x["mask_digest"] == now["mask_digest"]), None)
        return None

    def decode_mask(self) -> Mask:
        pair = self.wanted.pair
        decode = partial(decode_labelled, labels=pair.labels)
        return _decoded(decode, self.mask, f"mask {pair.mask.name}")


class Scored(NamedTuple):
    rows: list[Row]
    failures: list[tuple[str, str]]


@dataclass(frozen=True)
class Scorer:
    """What scoring maps and scoring a model have in common."""

    sample: Pair
    method: str = ""
    """Whatever decides a pair's scores besides its two files."""
    state: str | None = None
    """Where to commit rows."""
    draws: bool = False
    """Whether each row gets thumbnails, as `pictures`."""

    def check(self) -> None:
        for entry in (self.sample.image, self.sample.mask):
            if entry.size:
                require_visible(entry.url)

    def read(self, shard: list[Wanted]) -> Iterator[Fetched]:
        images = read_photos([wanted.pair.image for wanted in shard])
        masks = read_photos([wanted.pair.mask for wanted in shard])
        for wanted, image, mask in zip(shard, images, masks, strict=True):
            digest = digest_of(f"{self.method} {image.digest} {mask.digest}".encode())
            yield Fetched(wanted, image, mask, digest)

    def row(self, wanted: Wanted, saliency: np.ndarray, mask: Mask, resized: bool = False) -> Row:
        row = score_row(wanted.pair.name, saliency, mask, resized)
        if self.draws:
            photo = None
            with suppress(PictureError):  # it only illustrates, so it costs no score
                photo = next(read_photos([wanted.photo])).decode().pixels if wanted.photo else None
            row["pictures"] = example_pictures(saliency, mask.foreground, photo, mask.ignored)
        return row

    def commit(self, outcomes: Iterable[tuple[Fetched, Row | PictureError | None]]) -> Scored:
        scored = Scored([], [])
        for item, outcome in outcomes:
            if isinstance(outcome, PictureError):
                scored.failures.append((item.wanted.pair.name, str(outcome)))
            elif row := outcome or item.unchanged:
                scored.rows.append(
                    row | {"signature": item.wanted.signature, "digest": item.digest}
                )
        # A worker need not see the driver's folders. Then the run works, but cannot be resumed.
        if scored.rows and self.state and files.exists(urls.join(self.state, SOURCES)):
            commit_rows(self.state, scored.rows)
        return scored


@dataclass(frozen=True)
class ScoreMapsJob(Job[list[Wanted], Scored]):
    scorer: Scorer
    seconds_per_unit: float
    label: str = "Evaluating"

    def check(self) -> None:
        self.scorer.check()

    def warm_up(self, device: str) -> None:
        score_row("", np.eye(9, dtype=np.uint8), Mask(np.eye(9, dtype=bool)))

    def run(self, shard: list[Wanted], work: Work) -> Scored:
        return self.scorer.commit((x, self._outcome(x, work)) for x in self.scorer.read(shard))

    def _outcome(self, item: Fetched, work: Work) -> Row | PictureError | None:
        if item.unchanged:
            return None
        pair = item.wanted.pair
        try:
            with work.guard(pair.name):
                saliency = _decoded(decode_map, item.image, f"map {pair.image.name}")
                mask = item.decode_mask()
                fitted = fit_to_mask(saliency, mask.foreground)
                return self.scorer.row(item.wanted, fitted, mask, fitted is not saliency)
        except PictureError as error:
            return error.with_traceback(None)


def seconds_like(sample: Pair) -> float:
    """Costs go by one mask's size, which differs a hundredfold between datasets."""
    try:
        pixels = math.prod(stored_size(sample.mask.url))
    except (PictureError, MissingFile, Forbidden):
        pixels = USUAL_PIXELS
    return SECONDS_PER_PAIR + SECONDS_PER_PIXEL * pixels


class Summands(NamedTuple):
    rows: list[Row]
    group: str = ""
    whole_group: bool = False


class SumJob(Job[Summands, tuple[str, Totals | Group]]):
    label = "Summing"
    seconds_per_unit = 0.0002

    def run(self, shard: Summands, work: Work) -> tuple[str, Totals | Group]:
        totals = Totals.of(map(named_scores, shard.rows))
        # Totals are megabytes, and there may be thousands of groups.
        return shard.group, Group.of(totals) if shard.whole_group else totals

    def units(self, shard: Summands, result: object) -> float:
        return len(shard.rows)


def _decoded(decode: Callable[[bytes], T], content: Content, what: str) -> T:
    try:
        if content.problem:
            raise PictureError(content.problem)
        return decode(content.data)
    except PictureError as error:
        raise PictureError(f"Bad {what}. {error}") from None
