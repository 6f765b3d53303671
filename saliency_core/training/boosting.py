"""Training the boosted regressor on a bounded number of HARF rows."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from scipy.special import expit

from saliency_core.errors import UsageError
from saliency_core.models.forest import Forest
from saliency_core.models.rows import harf_rows, starting_logits
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.samples import TrainingView

_MAJORITY = 0.75
"""The paper's regressor learns only from leaves that are at least this pure."""


@dataclass(frozen=True)
class Table:
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    starts: np.ndarray


def draw_table(
    samples: Sequence[TrainingView], columns: Sequence[str], recipe: Recipe, budget: int
) -> Table:
    """At most `budget` leaves, drawn evenly from all samples. Only those are stacked."""
    shares = np.concatenate([sample.shares for sample in samples])
    weights = np.concatenate([np.sqrt(x.areas / (x.areas.mean() or 1)) for x in samples])
    starts = np.concatenate([starting_logits(sample.columns, sample.parent) for sample in samples])
    usable = np.flatnonzero(weights)
    if recipe.regressor.loss == "exponential":
        usable = usable[np.maximum(shares, 1 - shares)[usable] >= _MAJORITY]
        shares, weights = shares.round(), np.ones_like(weights)
    if not len(usable):
        raise UsageError("No region lies mostly inside or outside its mask: check the masks.")
    random = np.random.default_rng(recipe.training.seed)
    drawn = np.sort(random.choice(usable, min(budget, len(usable)), replace=False))

    hierarchy = recipe.hierarchy
    rows = np.empty((len(drawn), len(columns) * (1 + hierarchy.kind * hierarchy.beta)), np.float32)
    first_leaf = np.cumsum([0] + [len(sample.shares) for sample in samples])
    first_row = np.searchsorted(drawn, first_leaf)
    for sample, offset, start, end in zip(
        samples, first_leaf, first_row, first_row[1:], strict=False
    ):
        if end > start:
            leaves = drawn[start:end] - offset
            rows[start:end] = harf_rows(sample.columns, columns, sample.parent, hierarchy, leaves)
    return Table(rows, shares[drawn].clip(0, 1), weights[drawn], starts[drawn])


def boost(
    training: Table, validation: Table, recipe: Recipe, on_progress: Callable[[float], None]
) -> lightgbm.Booster:
    """Add trees until the error on `validation` stops falling."""
    settings = recipe.regressor
    is_adaboost = settings.loss == "exponential"
    parameters = {
        "objective": _exponential_gradients if is_adaboost else "cross_entropy",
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
        "seed": recipe.training.seed,
        "deterministic": True,
        "force_col_wise": True,
        # On macOS its threads crash beside PyTorch's copy of OpenMP (LightGBM issue 6595).
        "num_threads": 1 if sys.platform == "darwin" else 0,
        "verbosity": -1,
    }
    dataset = _dataset(training, None)
    return lightgbm.train(
        parameters,
        dataset,
        settings.trees,
        valid_sets=[_dataset(validation, dataset)],
        feval=_absolute_error if is_adaboost else None,
        callbacks=[
            lightgbm.early_stopping(settings.patience, verbose=False),
            lambda state: on_progress((state.iteration + 1) / settings.trees),
        ],
    )


def to_forest(booster: lightgbm.Booster) -> Forest:
    return Forest.from_lightgbm(booster.dump_model())


def _dataset(table: Table, reference: lightgbm.Dataset | None) -> lightgbm.Dataset:
    return lightgbm.Dataset(
        table.rows, table.labels, reference=reference, weight=table.weights, init_score=table.starts
    )


def _exponential_gradients(scores: np.ndarray, dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    """AdaBoost's loss exp(-y·w), for labels y of -1 and 1."""
    signs = 2 * dataset.get_label() - 1
    loss = np.exp(-signs * scores)
    return -signs * loss, loss


def _absolute_error(scores: np.ndarray, dataset: Any) -> tuple[str, float, bool]:
    """Of Eq. 8. AdaBoost's maps go on improving long after its loss on held-out leaves rises."""
    return "mae", float(np.abs(expit(scores) - dataset.get_label()).mean()), False
