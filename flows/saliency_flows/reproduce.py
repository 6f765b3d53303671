"""Both papers' experiments, from one extraction. Each finished step is recorded and not redone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
from saliency_core.papers.experiments import HS_VARIANTS, Configuration, figure_6, table_1
from saliency_core.recipes.recipe import Recipe, load_recipe
from saliency_core.reports.comparison import Comparison
from saliency_core.reports.curves import mae_against_beta
from saliency_core.reports.escaping import csv_table
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_files import (
    Folder,
    dataset_stem,
    read_evaluation,
    write_comparison,
)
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
_FIGURES = ("max_f", "mae")


@dataclass(frozen=True)
class ReproduceSummary:
    table_1: Comparison
    figure_6: list[list[object]]
    figure_11: Comparison
    failures: list[tuple[str, str]]

    def outcome(self) -> list[str]:
        """The sentences of the run's state."""
        sets = ", ".join(self.table_1.datasets)
        return [f"Both papers' tables are written for {sets}. {len(self.failures):,} pairs failed."]

    def describe(self) -> str:
        by_beta = [f"{dataset}, β = {beta}: {mae:.4f}" for dataset, beta, _, mae in self.figure_6]
        return (
            f"HARF, Table 1\n\n{as_markdown(self.table_1)}\n"
            + "\n".join(["HARF, Figure 6: MAE against β\n", *by_beta])
            + f"\n\nHS, Figure 11\n\n{as_markdown(self.figure_11)}"
        )


class _TestSet(NamedTuple):
    name: str
    masks: str
    pairing: Pairing
    foreground: Given
    ignore: Given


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
    foreground: MaskValues = None,
    ignore: MaskValues = None,
    unusual_masks: bool = False,
    cluster: Compute = HERE,
) -> ReproduceSummary:
    """Train every configuration of the papers, and score it on each test set.

    Args:
        train: The dataset to train on.
        tests: The datasets to report on.
        out: The folder or URL to write to.
        recipe: The recipe that every row varies.
        photos: How many pairs to train and validate on.
        foreground: The values that mark the object in a mask.
        ignore: The values of pixels that count neither way.
        unusual_masks: Go on although the masks look swapped, full or inverted.
    """
    out = urls.absolute(out)
    recipe, pairs, test_sets = check(
        train, tests, out, recipe, photos, foreground, ignore, unusual_masks
    )
    with Lease(urls.join(out, _STATE)) as lease:
        run = _Run(out, recipe, lease, cluster)
        chosen = run.check_for_leaks(pairs, test_sets)
        features = run.extract(chosen)
        table = run.fit(chosen, features)
        results = []
        for test in test_sets:
            maps = run.predict(test, table)
            results.append(run.evaluate(test, maps))
        return run.report(table, results)


@task("check")
def check(
    train: urls.Location,
    tests: Sequence[urls.Location],
    out: str,
    recipe: Recipe | urls.Location,
    photos: int,
    foreground: Given,
    ignore: Given,
    unusual_masks: bool,
) -> tuple[Recipe, list[Pair], list[_TestSet]]:
    """Refuse what is wrong before anything is written."""
    recipe = load_recipe(recipe)
    if recipe.token_score.enabled:
        raise UsageError("The papers have no token score: give a recipe without one.")
    recipe = recipe.changed(training={"max_photos": photos})
    pairs = find_pairs(train).labelled(Labels.parse(foreground, ignore)).pairs
    test_sets = _test_sets(tests, foreground, ignore)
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


def _test_sets(
    locations: Sequence[urls.Location], foreground: Given, ignore: Given
) -> list[_TestSet]:
    labels = Labels.parse(foreground, ignore)
    found = [
        _TestSet(
            urls.basename(each),
            locate_dataset(each)[1],
            find_pairs(each).labelled(labels),
            foreground,
            ignore,
        )
        for each in map(urls.absolute, locations)
    ]
    if not found or len({each.name for each in found}) < len(found):
        raise UsageError("Give one or more test sets, in folders with different names.")
    return found


class _Run:
    def __init__(self, out: str, recipe: Recipe, lease: Lease, cluster: Cluster) -> None:
        self.out, self.recipe, self.lease, self.cluster = out, recipe, lease, cluster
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
    def fit(self, chosen: TrainingSet, features: FeatureStore) -> list[Configuration]:
        """Fit whatever is missing. Returns the rows of Table 1."""
        training, held_out = (chosen.samples(role, features) for role in chosen.roles)
        self._fail(chosen.failures)
        table = table_1(self.recipe, list(training[0].columns))
        recipes = {
            each.recipe.name: each.recipe for each in (*table, *figure_6(self.recipe).values())
        }
        listed = [self._listed(pairs) for pairs in chosen.roles.values()]
        with progress("Training regressors", len(recipes), "models") as show:
            for number, (name, recipe) in enumerate(recipes.items(), 1):
                inputs = fingerprint(recipe.identity(), listed)
                if not self._done.has(f"models/{name}", inputs) or not self._model_id(name):
                    self._done.begin(f"models/{name}")
                    model = fit(
                        recipe, training, held_out, provenance(chosen), "cpu", lambda *_: None
                    )
                    save_model(model, self._model_url(name))
                    self._done.finish(f"models/{name}", inputs)
                show(number)
        return table

    @task("predict: {test.name}")
    def predict(self, test: _TestSet, table: list[Configuration]) -> _Maps:
        labels = {x.recipe.name: x.label for x in (*figure_6(self.recipe).values(), *table)}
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
                foreground=test.foreground,
                ignore=test.ignore,
                allow_missing=not maps.inputs or bool(test.pairing.without_image),
            )
            self._fail([(f"{test.name}: {photo}", cause) for photo, cause in scored.failures])
            self._done.finish(step, "" if scored.failures else maps.inputs)
            results[name] = scored.evaluation
        return results

    @task("report")
    def report(
        self, table: list[Configuration], results: list[dict[str, Evaluation]]
    ) -> ReproduceSummary:
        def compared(folder: str, names: Sequence[str]) -> Comparison:
            comparison = Comparison([one[name] for one in results for name in names], _FIGURES)
            write_comparison(Folder(urls.join(self.out, folder), "comparison"), comparison)
            return comparison

        return ReproduceSummary(
            compared("harf-table1", list(dict.fromkeys(each.recipe.name for each in table))),
            self._draw_figure_6(results, figure_6(self.recipe)),
            compared("hs-figure11", list(HS_VARIANTS)),
            self.failures,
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

    def _draw_figure_6(
        self, results: list[dict[str, Evaluation]], sweep: Mapping[int, Configuration]
    ) -> list[list[object]]:
        rows: list[list[object]] = []
        charts = {}
        for number, result in enumerate(results, 1):
            by_beta = {beta: result[each.recipe.name] for beta, each in sweep.items()}
            charts[f"mae-{dataset_stem(number, by_beta[0].dataset)}.svg"] = mae_against_beta(
                by_beta
            )
            rows += [
                [each.dataset, beta, *(round(each.figures[key], 6) for key in _FIGURES)]
                for beta, each in by_beta.items()
            ]
        table = csv_table([["dataset", "beta", *_FIGURES], *rows])
        Folder(urls.join(self.out, "harf-figure6"), "figure").write(charts | {"table.csv": table})
        return rows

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
