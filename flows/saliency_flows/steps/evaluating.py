"""One method on one dataset, from pairing to its files. Nothing here grows with the pairs."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from saliency_core.errors import UsageError
from saliency_core.inputs.entries import Entry, with_companion
from saliency_core.inputs.mask_survey import with_reading
from saliency_core.inputs.metadata import Metadata
from saliency_core.inputs.pairs import Match, Matching, Pair
from saliency_core.inputs.scored_folders import masks_folder
from saliency_core.inputs.spool import Spool
from saliency_core.io import urls
from saliency_core.io.batches import batched
from saliency_core.io.digests import digest_of
from saliency_core.io.documents import read_document, write_document
from saliency_core.metrics.totals import GROUPS, Totals
from saliency_core.models.loading import load_model
from saliency_core.reports.escaping import one_line
from saliency_core.reports.evaluation import NO_VALUE, Evaluation, Example, Group
from saliency_core.reports.evaluation_files import (
    EVALUATION_FILES,
    GROUPS_FILE,
    Folder,
    write_evaluation,
)
from saliency_core.reports.evaluation_sources import Sources
from saliency_core.reports.score_rows import Row
from saliency_core.reports.stored_scores import StoredScores
from saliency_core.reports.tally import Tally
from saliency_flows.cluster.handle import Cluster
from saliency_flows.cluster.jobs import Job
from saliency_flows.console import say
from saliency_flows.tasks.evaluate import (
    Scored,
    ScoreMapsJob,
    Scorer,
    SumJob,
    Summands,
    Wanted,
    seconds_like,
)
from saliency_flows.tasks.scoring import ScoreModelJob

_SCORED_AS_IN = 1
"""Raising it has every stored row scored again."""
_MOST_IN_A_SHARD = 1024
_NAMED_MISSING = 5


@dataclass(frozen=True)
class EvaluateSummary:
    evaluation: Evaluation
    failures: list[tuple[str, str]]
    """The name of each pair that could not be read, and the cause."""
    scored: int = 0
    """The pairs that this run scored. The others' scores were kept from an earlier one."""


class Method:
    """What is scored: maps, or a model."""

    def __init__(self, sources: Sources, matching: Matching) -> None:
        self.sources, self.matching = sources, matching
        self.model = load_model(sources.model, "cpu") if sources.model else None
        named = sources.labels.named
        self._identity = json.dumps([_SCORED_AS_IN, self.model and self.model.id, named])
        self._run = uuid.uuid4().hex

    def wanted(self, name: str, image: Entry, mask: Entry) -> Wanted:
        """A file that the listing says nothing of seems changed in every run."""
        image = with_companion(image, self.model.companion if self.model else None)
        listed = [(entry.url, entry.signature or self._run) for entry in (image, mask)]
        signature = digest_of(ascii((self._identity, self.sources.labels.reading, listed)).encode())
        return Wanted(Pair(name, image, mask, self.sources.labels), signature)

    def job(self, sample: Pair, state: str | None, draws: bool) -> Job[list[Wanted], Scored]:
        scorer = Scorer(sample, self._identity, state, draws)
        if model := self.model:
            label = "Drawing examples" if draws else "Testing"
            return ScoreModelJob(self.sources.model, model.id, model.uses_backbone, scorer, label)
        label = "Drawing examples" if draws else "Evaluating"
        return ScoreMapsJob(scorer, seconds_like(sample), label)

    def draw(self, names: list[str], cache: str, cluster: Cluster) -> dict[str, Row]:
        """The scores and thumbnails of some pairs, by name. `cache` keeps them for next time."""
        photos, wanted = self.sources.photos(self.matching), {}
        for name in names:
            image, mask = self.matching.images.first(name), self.matching.masks.first(name)
            if image and mask:
                # In a folder of JPEG or TIFF masks, each would pass for its own photo.
                photo = None if (photo := photos.first(name)) == mask else photo
                each = self.wanted(name, image, mask)._replace(photo=photo)
                wanted[f"{each.signature} {each.photo and each.photo.signature}"] = each
        known = (read_document(cache) or {}).get("rows", {})
        drawn = {wanted[key].pair.name: row for key, row in known.items() if key in wanted}
        if new := [each for key, each in wanted.items() if key not in known]:
            for rows, _ in cluster.map_items(self.job(new[0].pair, None, True), new):
                drawn |= {row["name"]: row | {"histograms": None} for row in rows}
            found = {key: drawn[x.pair.name] for key, x in wanted.items() if x.pair.name in drawn}
            write_document(cache, rows=found)
        return drawn


class Evaluating:
    """Making one finds what is wrong with the input. Then come `score` and `report`."""

    def __init__(
        self,
        sources: Sources,
        matching: Matching,
        out: urls.Location | None,
        allow_missing: bool,
        by: str | None,
        metadata: urls.Location | None,
    ) -> None:
        if metadata is not None and not by:
            raise UsageError("--metadata needs --by, to name one of its columns.")
        masks = (match.mask for match in matching if match.mask)
        sources = sources.model_copy(update={"labels": with_reading(sources.labels, masks)})
        self._method, self._sources, self._by = Method(sources, matching), sources, by
        self._table = None if metadata is None else Metadata(metadata, by or "", matching.masks)
        self._counts: Counter[str] = Counter()
        self._check_pairs(allow_missing)
        if sources.images:
            sources.photos(matching)
        self._folder = None if out is None else Folder(out, "evaluation")
        if self._folder:
            self._folder.check([*EVALUATION_FILES, *[GROUPS_FILE] * bool(by)])

    def score(self, cluster: Cluster) -> "Evaluating":
        """Score the pairs that no stored row stands for."""
        state = self._folder.state if self._folder else None
        self._stored, self._failures, self._scored = StoredScores(state), list[tuple[str, str]](), 0
        pending = Spool(
            (match.name, (tuple(wanted.pair.image), tuple(wanted.pair.mask)))
            for match, wanted in self._pairs()
            if not self._row(wanted)
        )
        if state:
            self._sources.write(state)
        if len(pending):
            wanted = (self._pending(name, *entries) for name, (entries,) in pending)
            first = next(wanted)
            job = self._method.job(first.pair, state, False)
            shards = batched(chain([first], wanted), _shard_size(cluster, job, len(pending)))
            for rows, failures in cluster.map(job, shards, len(pending)):
                self._scored += sum(not self._stored.has(row) for row in rows)
                self._stored.add(rows)
                self._failures += failures
        self._failures.sort()
        self._count = self._counts["pairs"] - len(self._failures)
        if not self._count:
            raise UsageError("No pair could be read. The first, {}: {}".format(*self._failures[0]))
        if kept := self._count - self._scored:
            say(f"Scored {self._scored:,} pairs, and kept the scores of {kept:,} unchanged ones.")
        return self

    def report(self, method: str, dataset: str, cluster: Cluster) -> EvaluateSummary:
        tally, totals = Tally(bool(self._by)), Totals.of([])
        size = _shard_size(cluster, SumJob(), self._count)
        shards = map(Summands, batched(tally.through(self._rows()), max(size, 256)))
        for _, some in cluster.map(SumJob(), shards, self._count):
            assert isinstance(some, Totals)
            totals += some
        if self._sources.labels.foreground and totals.count("empty") == totals.count():
            masks = urls.display(masks_folder(self._sources.masks))
            raise UsageError(f"No mask in {masks} has a value that --foreground names.")
        worst, best = self._examples(*tally.examples(), cluster)
        resampled = {key: values.tolist() for key, values in totals.resampled().items()}
        evaluation = Evaluation.model_validate(
            dict(
                tally.counts,
                method=method,
                dataset=dataset,
                figures=totals.figures(),
                missing=self._counts["without_image"],
                failed=len(self._failures),
                maps_without_mask=self._counts["without_mask"],
                model=self._method.model and self._method.model.id,
                greys_read_as=tally.greys_read_as,
                seconds=tally.seconds,
                empty_masks=totals.count("empty"),
                false_alarm=totals.false_alarm(),
                groups={
                    group: Group(images=totals.count(group), figures=totals.figures(group))
                    for group in GROUPS
                    if totals.count(group)
                },
                by=self._by,
                by_value=self._groups(cluster) if self._by else {},
                names_digest=tally.names_digest,
                masks_digest=tally.masks_digest,
                curves={key: curve.tolist() for key, curve in totals.curves().items()},
                resamples=len(resampled["mae"]),
                resampled=resampled,
                worst=worst,
                best=best,
            )
        )
        with tally.table:
            if self._folder:
                left_out = chain(self._missing(), self._failures)
                write_evaluation(self._folder, evaluation, tally.table, left_out)
        self._stored.tidy(self._rows(), self._count)
        return EvaluateSummary(evaluation, self._failures, self._scored)

    def _check_pairs(self, allow_missing: bool) -> None:
        counts, stray = self._counts, ""
        for match in self._method.matching:
            if match.image and match.mask:
                counts["pairs"] += 1
                counts["grouped"] += bool(self._by and self._value(match))
            elif match.image:
                counts["without_mask"] += 1
                stray = stray or match.image.name
            else:
                counts["without_image"] += 1
        missing = [name for name, _ in islice(self._missing(), _NAMED_MISSING)]
        maps, masks = urls.display(self._sources.maps), urls.display(self._sources.masks)
        if not counts["pairs"]:
            if not missing:
                raise UsageError(f"There are no masks in {masks}, or none with the --mask-suffix.")
            if not stray:
                raise UsageError(f"There are no maps in {maps}, or none with the --map-suffix.")
            raise UsageError(
                f"No map in {maps} is named like a mask (compare {stray} with {missing[0]}). "
                "If one side adds an ending, give --map-suffix or --mask-suffix."
            )
        if (count := counts["without_image"]) and not allow_missing:
            named = ", ".join(missing) + (", …" if count > len(missing) else "")
            raise UsageError(
                f"{maps} has no map for {count:,} of {count + counts['pairs']:,} "
                f"masks ({named}). To score the others, give --allow-missing."
            )
        if self._by and not counts["grouped"]:
            raise UsageError(
                f"No pair of {masks} has a value for {self._by}. Give a table that has one with "
                "--metadata, or group by a field of the samples, by folder or by shard."
            )

    def _pairs(self) -> Iterator[tuple[Match, Wanted]]:
        for match in self._method.matching:
            if match.image and match.mask:
                yield match, self._method.wanted(match.name, match.image, match.mask)

    def _missing(self) -> Iterator[tuple[str, str]]:
        cause = "It has no photo." if self._sources.model else "It has no map."
        for _, image, mask, _ in self._method.matching if self._counts["without_image"] else ():
            if mask and not image:
                yield mask.name, cause

    def _pending(self, name: str, image: tuple, mask: tuple) -> Wanted:
        wanted = self._method.wanted(name, Entry(*image), Entry(*mask))
        return wanted._replace(earlier=tuple(self._stored.of(name)))

    def _row(self, wanted: Wanted) -> Row | None:
        rows = self._stored.of(wanted.pair.name)
        return next((row for row in rows if row["signature"] == wanted.signature), None)

    def _rows(self) -> Iterator[Row]:
        for match, wanted in self._pairs():
            if row := self._row(wanted):
                yield row | {"group": self._value(match)} if self._by else row

    def _value(self, match: Match) -> str | None:
        if self._table:
            return self._table[match.name]
        folder = match.name.rpartition("/")[0] or "."
        return match.value or (folder if self._by == "folder" else None)

    def _groups(self, cluster: Cluster) -> dict[str, Group]:
        """From the lowest S-measure on."""
        rows = Spool((one_line(row["group"] or NO_VALUE), row) for row in self._rows())
        sizes = dict(rows.counts())
        shards = (
            Summands(batch, value, len(batch) == size)
            for value, size in sizes.items()
            for batch in batched(rows.values(value), _MOST_IN_A_SHARD)
        )
        groups: dict[str, Group] = {}
        unfinished: dict[str, Totals] = {}
        for value, result in cluster.map(SumJob(), shards, self._count):
            if isinstance(result, Totals):
                result = unfinished.pop(value) + result if value in unfinished else result
                if result.count() < sizes[value]:
                    unfinished[value] = result
                    continue
            groups[value] = result if isinstance(result, Group) else Group.of(result)
        return dict(sorted(groups.items(), key=lambda x: (x[1].figures["s_measure"], x[0])))

    def _examples(self, worst: list[str], best: list[str], cluster: Cluster) -> list[list[Example]]:
        if not self._folder:
            return [[], []]
        cache = urls.join(self._folder.state, "examples.json")
        drawn = self._method.draw(worst + best, cache, cluster)
        return [[Example.of(drawn[x]) for x in names if x in drawn] for names in (worst, best)]


def _shard_size(cluster: Cluster, job: Job, total: int) -> int:
    """The driver holds a few shards a worker, so they must not grow with the dataset."""
    return min(cluster.shard_size(job, total), _MOST_IN_A_SHARD)
