"""From views to a model: a new one, or one that is adapted to them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from saliency_core.errors import UsageError
from saliency_core.features.score import SCORE_COLUMNS
from saliency_core.models.harf import Harf
from saliency_core.models.rows import chosen_columns
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.boosting import boost
from saliency_core.training.checkpoint import NO_CHECKPOINT, Checkpoint
from saliency_core.training.memory import release_freed_memory
from saliency_core.training.samples import TrainingView
from saliency_core.training.table import Table, TableMaker

OnProgress = Callable[[str, float], None]
"""Takes the name of a step, and the share of it that is done."""

_SCORING_THREADS = 4


def fit(
    recipe: Recipe,
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    trained_on: dict[str, Any],
    device: str,
    on_progress: OnProgress,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Harf:
    """Train the token head, then the regressor."""
    _require_subjects(training)
    scores = SCORE_COLUMNS if recipe.token_score.enabled else ()
    columns = chosen_columns([*training[0].columns, *scores], recipe.hierarchy.leave_out)
    maker = TableMaker(recipe, columns, checkpoint=checkpoint)
    head: dict[str, np.ndarray] = {}
    if scores:
        from saliency_core.training.token_head import single_threads, train_heads

        report = partial(on_progress, "Training the token head")
        heads = train_heads(training, recipe, device, report, checkpoint)
        head = heads.final.arrays()
        release_freed_memory()
        with single_threads(_SCORING_THREADS) as pool:
            maker = replace(maker, logits=heads.unseen_logits, map=pool.map)
            table, held_out = _tables(maker, training, validation, on_progress)
    else:
        table, held_out = _tables(maker, training, validation, on_progress)
    forest = boost(table, held_out, recipe, partial(on_progress, "Boosting"), checkpoint)
    return Harf(recipe, columns, forest, head, trained_on | {"rows": len(table.rows)})


def adapt(
    start: Harf,
    recipe: Recipe,
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    trained_on: dict[str, Any],
    device: str,
    on_progress: OnProgress,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Harf:
    """Move the token head a little, and keep the regressor. Without a head, add trees to that."""
    _require_subjects(training)
    trained_on = trained_on | {"from": start.id}
    if start.head_arrays:
        from saliency_core.training.token_head import adapt_head

        report = partial(on_progress, "Adapting the token head")
        head = adapt_head(start.head_arrays, training, recipe, device, report, checkpoint)
        return Harf(recipe, start.columns, start.forest, head, trained_on)
    maker = TableMaker(recipe, start.columns, checkpoint=checkpoint)
    table, held_out = (
        replace(each, starts=each.starts + start.forest(each.rows))
        for each in _tables(maker, training, validation, on_progress)
    )
    added = boost(table, held_out, recipe, partial(on_progress, "Boosting"), checkpoint)
    leaves = np.where(added.feature < 0, recipe.adaptation.share, 1)
    forest = start.forest + replace(added, number=added.number * leaves)
    return Harf(recipe, start.columns, forest, {}, trained_on | {"rows": len(table.rows)})


def _require_subjects(views: Sequence[TrainingView]) -> None:
    if not any(view.labels().shares.any() for view in views):
        raise UsageError("Every training mask is empty, so there is nothing to learn.")


def _tables(
    maker: TableMaker,
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    on_progress: OnProgress,
) -> tuple[Table, Table]:
    budget, share = maker.recipe.training.max_rows, len(training) / len([*training, *validation])
    report = partial(on_progress, "Drawing the regressor's rows")
    tables = (
        maker.draw("rows", training, budget, lambda done: report(share * done)),
        maker.draw(
            "held-out", validation, budget // 4, lambda x: report(1 - (1 - share) * (1 - x))
        ),
    )
    release_freed_memory()
    return tables
