"""From samples to a model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from saliency_core.errors import UsageError
from saliency_core.features.score import SCORE_COLUMNS, score_features
from saliency_core.models.harf import Harf
from saliency_core.models.rows import chosen_columns
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.boosting import boost, draw_table, to_forest
from saliency_core.training.memory import release_freed_memory
from saliency_core.training.samples import TrainingView

OnProgress = Callable[[str, float], None]
"""Takes the name of a step, and the share of it that is done."""


def fit(
    recipe: Recipe,
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    trained_on: dict[str, Any],
    device: str,
    on_progress: OnProgress,
) -> Harf:
    """Train the token head, then the regressor. The samples give up their tokens on the way."""
    if not any(sample.shares.any() for sample in training):
        raise UsageError("Every training mask is empty, so there is nothing to learn.")
    scores = SCORE_COLUMNS if recipe.token_score.enabled else ()
    columns = chosen_columns([*training[0].columns, *scores], recipe.hierarchy.leave_out)
    head = _add_scores(recipe, training, validation, device, on_progress) if scores else {}
    budget = recipe.training.max_rows
    tables = [
        draw_table(samples, columns, recipe, rows)
        for samples, rows in ((training, budget), (validation, budget // 4))
    ]
    forest = to_forest(boost(tables[0], tables[1], recipe, partial(on_progress, "Boosting")))
    return Harf(recipe, columns, forest, head, trained_on | {"rows": len(tables[0].rows)})


def _add_scores(
    recipe: Recipe,
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    device: str,
    on_progress: OnProgress,
) -> dict[str, np.ndarray]:
    from saliency_core.training.token_head import train_heads

    report = partial(on_progress, "Training the token head")
    head, scores = train_heads(
        training, validation, recipe.token_score, recipe.training.seed, device, report
    )
    for sample, logits in zip((*training, *validation), scores, strict=True):
        sample.columns |= score_features(sample.tree(), sample.columns, logits)
        sample.for_head = None
    release_freed_memory()
    return head.arrays()
