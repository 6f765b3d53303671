"""Both papers' experiments, from one extraction. Each finished step is recorded and not redone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Annotated, NamedTuple

from saliency_core.errors import UsageError
from saliency_core.feature_store.catalogue import FeatureStore
from saliency_core.features.weights import pinned
from saliency_core.inputs.labels import Given, Labels
from saliency_core.inputs.mask_checks import check_masks
from saliency_core.inputs.pairs import Pair, Pairing, find_pairs, locate_dataset, with_companions
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import batched
from saliency_core.io.lease import Lease
from saliency_core.models.extraction import Extractor, segmenter_of
from saliency_core.models.storage import read_model, save_model
from saliency_core.papers import tables
from saliency_core.papers.experiments import HS_VARIANTS, Experiments
from saliency_core.recipes.recipe import Recipe, load_recipe
from saliency_core.reports.comparison import Comparison, Difference
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import read_evaluation
from saliency_core.reports.evaluation_tables import as_markdown
from saliency_core.training.fitting import fit
from saliency_flows.cluster.handle import Cluster
from saliency_flows.console import say
from saliency_flows.evaluate import evaluate
from saliency_flows.extract import extract
from saliency_flows.orchestration import flow, task
from saliency_flows.parameters import HERE, Compute, Location, MaskValues, in_form
from saliency_flows.progress import progress
from saliency_flows.steps.done import DoneSteps
from saliency_flows.steps.fingerprints import as_listed, fingerprint
from saliency_flows.steps.leakage import find_leaks
from saliency_flows.steps.training_set import TrainingSet, provenance
from saliency_flows.tasks.reproduce import Extracted, PaintJob, map_url

_STATE = ".saliency-reproduce"


@dataclass(frozen=True)
class ReproduceSummary:
    table_1: Comparison
    figure_6: list[list[object]]
    figure_11: Comparison
    failures: list[tuple[str, str]]
    claims: list[Difference]
    learning_curves: list[list[object]]

    def outcome(self) -> list[str]:
        """The sentences of the run's state."""
        sets = ", ".join(self.table_1.datasets)
        return [f"Both papers' tables are written for {sets}. {len(self.failures):,} pairs failed."]

    def describe(self) -> str:
        by_beta = [f"{dataset}, β = {beta}: {mae:.4f}" for dataset, beta, _, mae in self.figure_6]
        claims = [
            f"{x.dataset}, {x.figure}, {x.method} against {x.baseline}: "
            f"{x.value:+.3f} ({x.low:+.3f} to {x.high:+.3f}), {x.verdict}"
            for x in self.claims
        ]
        return (
            f"HARF, Table 1\n\n{as_markdown(self.table_1)}\n"
            + "\n".join(["HARF, Figure 6: MAE against β\n", *by_beta])
            + "\n".join(["\n\nHARF's claims, with 95% intervals over test and training\n", *claims])
            + f"\n\nHS, Figure 11\n\n{as_markdown(self.figure_11)}"
        )


class _Reading(NamedTuple):
    """How to read a dataset, by the names that `evaluate` gives these parameters."""

    mask_suffix: str
    image_column: str | None
    foreground: Given
    ignore: Given

    def pairs(self, dataset: urls.Location) -> Pairing:
        found = find_pairs(dataset, mask_suffix=self.mask_suffix, image_column=self.image_column)
        return found.labelled(Labels.parse(self.foreground, self.ignore))


class _TestSet(NamedTuple):
    name: str
    masks: str
    pairing: Pairing
    reading: _Reading


class _Maps(NamedTuple):
    """Every method's maps of one test set."""

    folder: str
    labels: dict[str, str]
    inputs: str
    """Their fingerprint. Empty while any photo fails, so that the next run tries it again."""


@flow
def reproduce(
    train: Location,
    tests: Annotated[Sequence[urls.Location], in_form(list[str])],
    out: Location,
    *,
    recipe: Annotated[Recipe | urls.Location, in_form(str)] = "harf2-paper",
    photos: int = 300,
    repeats: int = 4,
    mask_suffix: str = "",
    foreground: MaskValues = None,
    ignore: MaskValues = None,
    unusual_masks: bool = False,
    image_column: str | None = None,
    cluster: Compute = HERE,
) -> ReproduceSummary:
    """Train every configuration of the papers, and score it on each test set.

    Args:
        train: The dataset to train on.
        tests: The datasets to report on.
        out: The folder or URL to write to.
        recipe: The recipe that every row varies.
        photos: How many pairs to train and validate on.
        repeats: How often to train each row again on resampled photos, for the claims' intervals.
        mask_suffix: What masks add to a name, such as _gt.
        foreground: The values that mark the object in a mask.
        ignore: The values of pixels that count neither way.
        unusual_masks: Go on although the masks look swapped, full or inverted.
        image_column: The column of photos in Parquet files, such as data.image.
    """
    if repeats < 2:
        raise UsageError("An interval needs at least 2 repeats.")
    out = urls.absolute(out)
    reading = _Reading(mask_suffix, image_column, foreground, ignore)
    recipe, pairs, test_sets = check(train, tests, out, recipe, photos, reading, unusual_masks)
    with Lease(urls.join(out, _STATE)) as lease:
        run = _Run(out, recipe, repeats, lease, cluster)
        chosen = run.check_for_leaks(pairs, test_sets)
        features = run.extract(chosen)
        planned = run.fit(chosen, features)
        results = []
        for test in test_sets:
            maps = run.predict(test, planned)
            results.append(run.evaluate(test, maps))
        return run.report(planned, results)


@task("check")
def check(
    train: urls.Location,
    tests: Sequence[urls.Location],
    out: str,
    recipe: Recipe | urls.Location,
    photos: int,
    reading: _Reading,
    unusual_masks: bool,
) -> tuple[Recipe, list[Pair], list[_TestSet]]:
    """Refuse what is wrong before anything is written."""
    recipe = load_recipe(recipe)
    if recipe.token_score.enabled:
        raise UsageError("The papers have no token score: give a recipe without one.")
    recipe = recipe.changed(training={"max_photos": photos})
    pairs, test_sets = reading.pairs(train).pairs, _test_sets(tests, reading)
    if not unusual_masks:
        for doubt in check_masks(pairs):
            say(doubt)
        for test in test_sets:
            check_masks(test.pairing.pairs, may_be_empty=True)
    state = urls.join(out, _STATE)
    if (
        files.exists(out)
        and not files.exists(state)
        and (not files.is_dir(out) or listing.list_dir(out))
    ):
        raise UsageError(f"{urls.display(out)} holds other files. Choose another --out.")
    return recipe.model_copy(update={"backbone": pinned(recipe.backbone)}), pairs, test_sets


def _test_sets(locations: Sequence[urls.Location], reading: _Reading) -> list[_TestSet]:
    found = [
        _TestSet(urls.basename(each), locate_dataset(each)[1], reading.pairs(each), reading)
        for each in map(urls.absolute, locations)
    ]
    if not found or len({each.name for each in found}) < len(found):
        raise UsageError("Give one or more test sets, in folders with different names.")
    return found


class _Run:
    def __init__(
        self, out: str, recipe: Recipe, repeats: int, lease: Lease, cluster: Cluster
    ) -> None:
        self.out, self.recipe, self.lease, self.cluster = out, recipe, lease, cluster
        self.repeats = repeats
        self.failures: list[tuple[str, str]] = []
        self._done = DoneSteps(lease)

    @task("check for leaks")
    def check_for_leaks(self, pairs: list[Pair], test_sets: list[_TestSet]) -> TrainingSet:
        wanted = Extractor(self.recipe, "cpu").token_photos(pair.name for pair in pairs)
        leaks = find_leaks(
            [pair for pair in pairs if pair.name in wanted],
            {each.name: each.pairing.pairs for each in test_sets},
            cluster=self.cluster,
        )
        say(leaks.describe())
        return TrainingSet.choose(leaks.kept, None, self.recipe)

    @task("extract")
    def extract(self, chosen: TrainingSet) -> FeatureStore:
        extracted = chosen.extract(urls.join(self.out, "store"), self.recipe, self.cluster)
        say(extracted.describe())
        return extracted.features

    @task("fit")
    def fit(self, chosen: TrainingSet, features: FeatureStore) -> Experiments:
        """Fit whatever is missing."""
        training, held_out = (chosen.samples(role, features) for role in chosen.roles)
        self._fail(chosen.failures)
        pairs = {pair.name: pair for pair in chosen.roles["training"]}
        views = {photo: list(each) for photo, each in groupby(training, attrgetter("photo"))}
        planned = Experiments.of(self.recipe, list(training[0].columns), len(pairs), self.repeats)
        rows = planned.by_name()
        listed = [self._listed(each) for each in chosen.roles.values()]
        with progress("Training regressors", len(rows), "models") as show:
            for number, (name, row) in enumerate(rows.items(), 1):
                inputs = fingerprint(row.recipe.identity(), listed)
                if not self._done.has(f"models/{name}", inputs) or not self._model_id(name):
                    self._done.begin(f"models/{name}")
                    photos = row.photos(list(pairs))
                    roles = chosen.roles | {"training": [pairs[photo] for photo in photos]}
                    drawn = [view for photo in photos for view in views[photo]]
                    origin = provenance(TrainingSet(roles, []))
                    model = fit(row.recipe, drawn, held_out, origin, "cpu", lambda *_: None)
                    save_model(model, self._model_url(name))
                    self._done.finish(f"models/{name}", inputs)
                show(number)
        return planned

    @task("predict: {test.name}")
    def predict(self, test: _TestSet, planned: Experiments) -> _Maps:
        labels = {name: row.label for name, row in planned.by_name().items()}
        inputs = fingerprint(
            [self._model_id(name) for name in labels], self._listed(test.pairing.pairs)
        )
        step = f"maps/{test.name}"
        folder = urls.join(self.out, step)
        if not self._done.has(step, inputs) or not files.is_dir(folder):
            self._done.begin(step)
            failures = self._paint(test, list(labels), folder)
            self._fail(failures)
            self._done.finish(step, inputs := "" if failures else inputs)
        return _Maps(folder, labels | HS_VARIANTS, inputs)

    @task("evaluate: {test.name}")
    def evaluate(self, test: _TestSet, maps: _Maps) -> dict[str, Evaluation]:
        results = {}
        for name, label in maps.labels.items():
            step = f"evaluations/{test.name}/{name}"
            if self._done.has(step, maps.inputs):
                with suppress(UsageError):
                    results[name] = read_evaluation(urls.join(self.out, step))
                    continue
            self._done.begin(step)
            scored = evaluate(
                urls.join(maps.folder, name),
                test.masks,
                urls.join(self.out, step),
                cluster=self.cluster,
                method=label,
                dataset=test.name,
                **test.reading._asdict(),
                allow_missing=not maps.inputs or bool(test.pairing.without_image),
            )
            self._fail([(f"{test.name}: {photo}", cause) for photo, cause in scored.failures])
            self._done.finish(step, "" if scored.failures else maps.inputs)
            results[name] = scored.evaluation
        return results

    @task("report")
    def report(self, planned: Experiments, results: tables.Results) -> ReproduceSummary:
        folder, beta = partial(urls.join, self.out), self.recipe.hierarchy.beta
        return ReproduceSummary(
            tables.write_rows(folder("harf-table1"), results, (row.name for row in planned.table)),
            tables.write_figure_6(folder("harf-figure6"), results, planned.sweep),
            tables.write_rows(folder("hs-figure11"), results, HS_VARIANTS),
            self.failures,
            tables.write_claims(folder("harf-claims"), results, beta, self.repeats),
            tables.write_learning_curves(folder("harf-photos"), results, planned.curves),
        )

    def _paint(self, test: _TestSet, models: list[str], maps: str) -> list[tuple[str, str]]:
        """Returns the photos that failed."""
        pairs = {f"test/{test.name}/{pair.name}": pair for pair in test.pairing.pairs}
        extracted = extract(
            [pair.image._replace(name=name) for name, pair in pairs.items()],
            urls.join(self.out, "store"),
            cluster=self.cluster,
            recipe=self.recipe,
            token_photos=set(),
        )
        say(extracted.describe())
        features, failed = (
            extracted.features,
            [(pairs[name], why) for name, why in extracted.failures],
        )
        names = [name for name in pairs if name in features]
        for name in names:  # Reading repairs damage, which cannot be done during another job.
            features.read(name)
        job = PaintJob(self.lease.permit, [self._model_url(name) for name in models], maps)
        photos = (Extracted(pairs[name], features.read(name)) for name in names)
        shards = batched(photos, self.cluster.shard_size(job, len(names)))
        for failures in self.cluster.map(job, shards, len(names)):
            failed += failures
        for pair, _ in failed:
            for name in (*models, *HS_VARIANTS):
                files.remove(map_url(maps, name, pair))
        return [(f"{test.name}: {pair.name}", cause) for pair, cause in failed]

    def _listed(self, pairs: list[Pair]) -> list[list[str]]:
        return as_listed(with_companions(pairs, segmenter_of(self.recipe).companion))

    def _model_url(self, name: str) -> str:
        return urls.join(self.out, "models", name)

    def _model_id(self, name: str) -> str | None:
        with suppress(UsageError):
            return read_model(self._model_url(name), "cpu").id
        return None

    def _fail(self, failures: list[tuple[str, str]]) -> None:
        self.failures = list(dict.fromkeys(self.failures + failures))
