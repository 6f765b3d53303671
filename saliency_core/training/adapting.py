"""Adapting a model to a user's masks, keeping as much of it as held-out photos say is best."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from saliency_core.models.harf import Harf
from saliency_core.models.selection import MOST_CROSS_VALIDATED, fold_numbers, name_rank
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.checkpoint import NO_CHECKPOINT, Checkpoint
from saliency_core.training.choosing import best, still_open
from saliency_core.training.fitting import Fitted, OnProgress, part_of, require_subjects
from saliency_core.training.samples import TrainingView
from saliency_core.training.ways import NEW_HEAD, Ways, learned_from_zooms
from saliency_core.training.zooms import ReadPair, make_zooms

FOLDS = 4
_MOST_JUDGES = 48
"""So many validation photos are enough to choose by."""
_SAME_SUBJECT = 0.75
"""With this IoU a model marks the subject already, and a large dataset is spared the new head."""


def adapt(
    start: Harf,
    recipe: Recipe,
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    unseen: Collection[str],
    read: ReadPair,
    trained_on: dict[str, Any],
    device: str,
    on_progress: OnProgress,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Fitted:
    """Try each way of adapting, and return the best one's model.

    Few training photos are cross-validated: those named in `unseen` are held out in turn. With
    many, each way is trained once, and judged on `validation`. The models of the folds are
    returned only where there is no `validation`.
    """
    require_subjects(training)
    ways, photos = Ways(start, recipe, device, {}), _photos(training)
    is_small = len(photos) <= MOST_CROSS_VALIDATED
    judges = [] if is_small else _photos(validation)[:_MOST_JUDGES]
    options = list(ways.shares)
    may_renew = start.head_arrays and not recipe.adaptation.share
    if may_renew and (is_small or np.mean(ways.scores(start, judges)) < _SAME_SUBJECT):
        options.append(NEW_HEAD)
    if NEW_HEAD in options or learned_from_zooms(start):
        names = [view.stored_as for view in (*judges, *photos)]
        report = partial(on_progress, "Zooming in on the subjects")
        ways = replace(ways, zooms=make_zooms(names, read, recipe, device, report))

    without: dict[str, Harf] = {}
    if is_small:
        fold_of = fold_numbers(unseen, FOLDS)
        chosen, models_of = _race(
            ways, options, training, fold_of, not validation, on_progress, checkpoint
        )
        options = [chosen]
        if not validation:
            without = {photo: models_of[fold] for photo, fold in fold_of.items()}
    models = ways.learn(options, training, False, partial(on_progress, "Adapting"), checkpoint)
    if not is_small:
        chosen = best({option: ways.scores(models[option], judges) for option in options})
    zooms = chosen == NEW_HEAD or learned_from_zooms(start)
    origin = trained_on | {"from": start.id, "way": chosen, "zooms": zooms}
    return Fitted(replace(models[chosen], trained_on=origin), without)


def _race(
    ways: Ways,
    options: list[str],
    views: Sequence[TrainingView],
    fold_of: dict[str, int],
    to_the_end: bool,
    on_progress: OnProgress,
    checkpoint: Checkpoint,
) -> tuple[str, dict[int, Harf]]:
    """Return the best option, and its model without each fold.

    A clear loser is dropped at once. The last one left goes on only if `to_the_end`.
    """
    folds, models = sorted(set(fold_of.values())), {}
    scores: dict[str, list[float]] = {option: [] for option in options}
    for fold in folds:
        if len(scores) == 1 and not to_the_end:
            break
        seen = [view for view in views if fold_of.get(view.photo) != fold]
        held = [view for view in _photos(views) if fold_of.get(view.photo) == fold]
        report = part_of(partial(on_progress, "Cross-validating"), fold, len(folds))
        own = checkpoint.within(f"without-{fold}")
        models[fold] = ways.learn(list(scores), seen, True, report, own)
        for option, found in scores.items():
            found += ways.scores(models[fold][option], held)
        scores = {option: scores[option] for option in still_open(scores)}
    chosen = best(scores)
    return chosen, {fold: each[chosen] for fold, each in models.items()}


def _photos(views: Sequence[TrainingView]) -> list[TrainingView]:
    """The views of whole photos, in an order that their names' meaning does not decide."""
    return sorted((x for x in views if x.view == "photo"), key=lambda x: name_rank(x.photo))
