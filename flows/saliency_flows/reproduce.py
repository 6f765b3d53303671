"""Both papers' experiments, from one extraction. Each finished step is recorded and not redone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from saliency_core.errors import UsageError
from saliency_core.features.weights import pinned
from saliency_core.inputs.labels import Given, Labels
from saliency_core.inputs.mask_checks import check_masks
from saliency_core.inputs.pairs import Pair, Pairing, find_pairs, locate_dataset, with_companions
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import batched
from saliency_core.io.documents import read_document, write_document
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
from saliency_flows.orchestration import flow
from saliency_flows.parameters import HERE, Compute
from saliency_flows.progress import progress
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


@flow
def reproduce(
    train: urls.Location,
    tests: Sequence[urls.Location],
    out: urls.Location,
    *,
    cluster: Compute = HERE,
    recipe: Recipe | urls.Location = "harf2-paper",
    photos: int = 300,
    foreground: Given = None,
    ignore: Given = None,
    unusual_masks: bool = False,
) -> ReproduceSummary:
    """Train every configuration on `photos` pairs of `train`, and score it on each of `tests`."""
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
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
    out = urls.absolute(out)
    state = urls.join(out, _STATE)
    if (
        files.exists(out)
        and not files.exists(state)
        and (not files.is_dir(out) or listing.list_dir(out))
    ):
        raise UsageError(f"{urls.display(out)} holds other files. Choose another --out.")
    recipe = recipe.model_copy(update={"backbone": pinned(recipe.backbone)})
    with Lease(state) as lease:
        return _Run(out, recipe, lease, cluster).everything(pairs, test_sets)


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
        self._state = urls.join(lease.folder, "steps.json")
        self._steps: dict[str, str] = (read_document(self._state) or {}).get("steps", {})

    def everything(self, pairs: list[Pair], test_sets: list[_TestSet]) -> ReproduceSummary:
        wanted = Extractor(self.recipe, "cpu").token_photos(pair.name for pair in pairs)
        leaks = find_leaks(
            [pair for pair in pairs if pair.name in wanted],
            {each.name: each.pairing.pairs for each in test_sets},
            cluster=self.cluster,
        )
        say(leaks.describe())
        table, sweep = (
            self._train(TrainingSet.choose(leaks.kept, None, self.recipe)),
            figure_6(self.recipe),
        )
        labels = {each.recipe.name: each.label for each in (*sweep.values(), *table)}
        results = [self._test(each, labels) for each in test_sets]

        def compared(folder: str, names: Sequence[str]) -> Comparison:
            comparison = Comparison([one[name] for one in results for name in names], _FIGURES)
            write_comparison(Folder(urls.join(self.out, folder), "comparison"), comparison)
            return comparison

        return ReproduceSummary(
            compared("harf-table1", list(dict.fromkeys(each.recipe.name for each in table))),
            self._draw_figure_6(results, sweep),
            compared("hs-figure11", list(HS_VARIANTS)),
            self.failures,
        )

    def _train(self, chosen: TrainingSet) -> list[Configuration]:
        """Fit whatever is missing. Returns the rows of Table 1."""
        extracted = chosen.extract(urls.join(self.out, "store"), self.recipe, self.cluster)
        say(extracted.describe())
        training, held_out = (chosen.samples(role, extracted.features) for role in chosen.roles)
        self.failures += chosen.failures
        table = table_1(self.recipe, list(training[0].columns))
        recipes = {
            each.recipe.name: each.recipe for each in (*table, *figure_6(self.recipe).values())
        }
        listed = [self._listed(pairs) for pairs in chosen.roles.values()]
        with progress("Training regressors", len(recipes), "models") as show:
            for number, (name, recipe) in enumerate(recipes.items(), 1):
                inputs = fingerprint(recipe.identity(), listed)
                if self._steps.get(f"models/{name}") != inputs or not self._model_id(name):
                    self._record(f"models/{name}", "")
                    model = fit(
                        recipe, training, held_out, provenance(chosen), "cpu", lambda *_: None
                    )
                    save_model(model, self._model_url(name))
                    self._record(f"models/{name}", inputs)
                show(number)
        return table

    def _test(self, test: _TestSet, labels: Mapping[str, str]) -> dict[str, Evaluation]:
        models = list(labels)
        inputs = fingerprint(
            [self._model_id(name) for name in models], self._listed(test.pairing.pairs)
        )
        maps, failed_before = urls.join(self.out, "maps", test.name), len(self.failures)
        if self._steps.get(f"maps/{test.name}") != inputs or not files.is_dir(maps):
            self._record(f"maps/{test.name}", "")
            self._paint(test, models, maps)
        # While any photo fails, its dataset is tried again by the next run.
        whole = len(self.failures) == failed_before
        self._record(f"maps/{test.name}", inputs if whole else "")
        results = {}
        for name, label in {**labels, **HS_VARIANTS}.items():
            step = f"evaluations/{test.name}/{name}"
            if whole and self._steps.get(step) == inputs:
                with suppress(UsageError):
                    results[name] = read_evaluation(urls.join(self.out, step))
                    continue
            self._record(step, "")
            scored = evaluate(
                urls.join(maps, name),
                test.masks,
                urls.join(self.out, step),
                cluster=self.cluster,
                method=label,
                dataset=test.name,
                foreground=test.foreground,
                ignore=test.ignore,
                allow_missing=not whole or bool(test.pairing.without_image),
            )
            named = [(f"{test.name}: {photo}", cause) for photo, cause in scored.failures]
            self.failures += [each for each in named if each not in self.failures]
            self._record(step, inputs if whole and not named else "")
            results[name] = scored.evaluation
        return results

    def _paint(self, test: _TestSet, models: list[str], maps: str) -> None:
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
        for pair, cause in failed:
            self.failures.append((f"{test.name}: {pair.name}", cause))
            for name in (*models, *HS_VARIANTS):
                files.remove(map_url(maps, name, pair))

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

    def _record(self, step: str, inputs: str) -> None:
        if self._steps.get(step, "") != inputs:
            self.lease.confirm()
            self._steps[step] = inputs
            write_document(self._state, steps=self._steps)
