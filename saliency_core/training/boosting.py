"""Training the boosted regressor, in rounds after which it can go on from a checkpoint."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import lightgbm
import numpy as np
from scipy.special import expit

from saliency_core.models.forest import NO_TREES, Forest
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.checkpoint import NO_CHECKPOINT, Checkpoint
from saliency_core.training.table import Table

_CELLS_A_ROUND = 5e9
"""Cells of the table that the trees of one round look at. Sizes decide a round, never the clock."""


def boost(
    training: Table,
    validation: Table,
    recipe: Recipe,
    on_progress: Callable[[float], None],
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Forest:
    """Add trees until the error on `validation` stops falling.

    LightGBM cannot save its random state, so each round starts it afresh from the scores so far.
    """
    settings = recipe.regressor
    is_adaboost = settings.loss == "exponential"
    a_round = max(1, int(_CELLS_A_ROUND / (training.rows.size * settings.feature_share)))
    forest, errors, sizes = NO_TREES, [], []  # after each try: the error, and the count of trees
    if saved := checkpoint.load("forest"):
        errors, sizes = saved.pop("errors").tolist(), saved.pop("sizes").tolist()
        forest = Forest(**saved)

    def is_done() -> bool:
        in_vain = len(errors) - 1 - np.argmin(errors) if errors else 0
        return bool(len(errors) >= settings.trees or in_vain >= settings.patience)

    dataset = _dataset(training, recipe, None)
    held_out = _dataset(validation, recipe, dataset)
    while not is_done():
        for data, table in ((dataset, training), (held_out, validation)):
            data.set_init_score(table.starts + forest(table.rows))
        booster = lightgbm.Booster(_parameters(recipe, len(errors)), dataset)
        booster.add_valid(held_out, "validation")
        for _ in range(a_round):
            booster.update(fobj=_exponential_gradients if is_adaboost else None)
            errors.append(booster.eval_valid(_absolute_error if is_adaboost else None)[0][2])
            sizes.append(len(forest.roots) + booster.current_iteration())
            on_progress(len(errors) / settings.trees)
            if is_done():
                break
        kept = sizes[np.argmin(errors)] if is_done() else sizes[-1]
        if kept > len(forest.roots):
            forest += Forest.from_lightgbm(booster.dump_model(kept - len(forest.roots)))
        forest = replace(forest, roots=forest.roots[:kept])
        checkpoint.save("forest", vars(forest) | {"errors": np.r_[errors], "sizes": np.r_[sizes]})
    return forest


def _parameters(recipe: Recipe, trees_before: int = 0) -> dict[str, Any]:
    settings = recipe.regressor
    is_adaboost = settings.loss == "exponential"
    return {
        "objective": "none" if is_adaboost else "cross_entropy",
        "metric": "None" if is_adaboost else "cross_entropy",
        "num_leaves": settings.tree_leaves,
        "learning_rate": settings.learning_rate,
        "feature_fraction": settings.feature_share,
        "min_data_in_leaf": 100,
        "lambda_l2": 10,
        "max_bin": 63,
        "bin_construct_sample_cnt": 20_000,
        "feature_pre_filter": False,
        "use_missing": False,
        "seed": (recipe.training.seed + trees_before) % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        # On macOS its threads crash beside PyTorch's copy of OpenMP.
        "num_threads": 1 if sys.platform == "darwin" else 0,
        "verbosity": -1,
    }


def _dataset(table: Table, recipe: Recipe, reference: lightgbm.Dataset | None) -> lightgbm.Dataset:
    """Binned once, with the first round's seed, whichever round comes next."""
    return lightgbm.Dataset(
        table.rows, table.labels, reference, table.weights, params=_parameters(recipe)
    ).construct()


def _exponential_gradients(scores: np.ndarray, dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    """AdaBoost's loss exp(-y·w), for labels y of -1 and 1."""
    signs = 2 * dataset.get_label() - 1
    loss = np.exp(-signs * scores)
    return -signs * loss, loss


def _absolute_error(scores: np.ndarray, dataset: Any) -> tuple[str, float, bool]:
    """Of Eq. 8. AdaBoost's maps go on improving long after its loss on held-out leaves rises."""
    return "mae", float(np.abs(expit(scores) - dataset.get_label()).mean()), False
