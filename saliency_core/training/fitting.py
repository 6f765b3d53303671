"""From views to a new model: the token head, and then the regressor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from saliency_core.errors import UsageError
from saliency_core.features.score import SCORE_COLUMNS
from saliency_core.models.harf import Harf
from saliency_core.models.rows import chosen_columns
from saliency_core.models.selection import fold_numbers, validation_names
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.boosting import boost
from saliency_core.training.checkpoint import NO_CHECKPOINT, Checkpoint
from saliency_core.training.memory import release_freed_memory
from saliency_core.training.samples import TrainingView
from saliency_core.training.table import Table, TableMaker

if TYPE_CHECKING:  # a recipe without a head needs no PyTorch
    from saliency_core.training.token_head import Heads

OnProgress = Callable[[str, float], None]
"""Takes the name of a step, and the share of it that is done."""

_SCORING_THREADS = 4


@dataclass(frozen=True)
class Fitted:
    """A model, and the models of its cross-validation."""

    model: Harf
    without: dict[str, Harf] = field(default_factory=dict)
    """By a photo's name: a model that was made in the same way, but did not see that photo."""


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
    with _scored(recipe, training, device, on_progress, checkpoint) as (maker, heads):
        table, held_out = draw_tables(maker, training, validation, on_progress)
    forest = boost(table, held_out, recipe, partial(on_progress, "Boosting"), checkpoint)
    head = heads.final.arrays() if heads else {}
    return Harf(recipe, list(maker.columns), forest, head, trained_on | {"rows": len(table.rows)})


def cross_fit(
    recipe: Recipe,
    views: Sequence[TrainingView],
    trained_on: dict[str, Any],
    device: str,
    on_progress: OnProgress,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Fitted:
    """Train a model on all the views, and one without each fold.

    The folds' heads are those that the regressor needs anyway, so they cost nothing more.
    """
    fold_of = fold_numbers((view.photo for view in views), recipe.token_score.folds)
    folds, tables, models = [None, *sorted(set(fold_of.values()))], {}, {}
    own = {fold: checkpoint.within(f"without-{fold}") for fold in folds}
    with _scored(recipe, views, device, on_progress, checkpoint) as (maker, heads):
        for fold in folds:
            seen = [view for view in views if fold_of[view.photo] != fold]
            tables[fold] = draw_tables(replace(maker, checkpoint=own[fold]), *split(seen, recipe))
    for done, (fold, (table, held_out)) in enumerate(tables.items()):
        report = part_of(partial(on_progress, "Boosting"), done, len(folds))
        forest = boost(table, held_out, recipe, report, own[fold])
        unseen = next((view.stored_as for view in views if fold_of[view.photo] == fold), "")
        head = heads.without.get(unseen, heads.final).arrays() if heads else {}
        origin = trained_on | {"rows": len(table.rows)}
        models[fold] = Harf(recipe, list(maker.columns), forest, head, origin)
    return Fitted(models[None], {photo: models[fold] for photo, fold in fold_of.items()})


def part_of(report: Callable[[float], None], index: int, parts: int) -> Callable[[float], None]:
    """Report the progress of one of several equal parts as that of the whole."""
    return lambda share: report((index + share) / parts)


def split(
    views: Sequence[TrainingView], recipe: Recipe
) -> tuple[Sequence[TrainingView], Sequence[TrainingView]]:
    """Return the views that a regressor learns from, and those that tell it when to stop."""
    held = validation_names({view.photo for view in views}, recipe.training.validation_share)
    rest = [view for view in views if view.photo not in held]
    return rest or views, [view for view in views if view.photo in held]


def require_subjects(views: Sequence[TrainingView]) -> None:
    if not any(view.labels().shares.any() for view in views):
        raise UsageError("Every training mask is empty, so there is nothing to learn.")


@contextmanager
def _scored(
    recipe: Recipe,
    views: Sequence[TrainingView],
    device: str,
    on_progress: OnProgress,
    checkpoint: Checkpoint,
) -> Iterator[tuple[TableMaker, "Heads | None"]]:
    """Train the recipe's heads, if any, and yield what makes the regressor's rows with them."""
    require_subjects(views)
    scores = SCORE_COLUMNS if recipe.token_score.enabled else ()
    columns = chosen_columns([*views[0].columns, *scores], recipe.hierarchy.leave_out)
    maker = TableMaker(recipe, columns, checkpoint=checkpoint)
    if not scores:
        yield maker, None
        return
    from saliency_core.training.token_head import single_threads, train_heads

    report = partial(on_progress, "Training the token head")
    heads = train_heads(views, recipe, device, report, checkpoint)
    release_freed_memory()
    with single_threads(_SCORING_THREADS) as pool:
        yield replace(maker, logits=heads.unseen_logits, map=pool.map), heads


def draw_tables(
    maker: TableMaker,
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    on_progress: OnProgress = lambda *_: None,
) -> tuple[Table, Table]:
    """Draw the regressor's rows to learn from, and to validate on."""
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
