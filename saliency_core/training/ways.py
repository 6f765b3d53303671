"""The ways in which a model can be adapted, which keep more or less of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from saliency_core.features.head import restore_head
from saliency_core.models.forest import NO_TREES
from saliency_core.models.harf import Harf
from saliency_core.models.merging import iou
from saliency_core.models.rows import harf_rows, starting_logits
from saliency_core.recipes.recipe import Recipe
from saliency_core.training import new_head
from saliency_core.training.batches import BATCH
from saliency_core.training.boosting import boost
from saliency_core.training.checkpoint import Checkpoint
from saliency_core.training.fitting import draw_tables, split
from saliency_core.training.samples import HeadView, TrainingView
from saliency_core.training.table import TableMaker
from saliency_core.training.token_head import Course, follow_courses, head_logits
from saliency_core.training.zooms import Zoom

Report = Callable[[float], None]

NEW_HEAD = "new head"
_SHARES = (0.6, 1)
_TRIAL_THRIFT = 2
"""A fold only has to show how the head answers to these masks, so it takes fewer steps."""
_FOR_A_NEW_HEAD: dict[str, dict[str, object]] = {
    "looks": {"second_below": 1, "second_weight": 0.8},
    "refinement": {"confidence_from": "leaves"},
}
"""It was taught the second look, which finds a part of something far better than the first."""


@dataclass(frozen=True)
class Ways:
    """Makes adapted models, each under the name of its option."""

    start: Harf
    recipe: Recipe
    device: str
    zooms: Mapping[str, Sequence[Zoom]]

    @cached_property
    def shares(self) -> dict[str, float]:
        """The options that train on from the starting model, and how far each goes."""
        given = self.recipe.adaptation.share
        return {f"share {share:g}": share for share in ((given,) if given else _SHARES)}

    def learn(
        self,
        options: Sequence[str],
        views: Sequence[TrainingView],
        is_trial: bool,
        on_progress: Report,
        checkpoint: Checkpoint,
    ) -> dict[str, Harf]:
        """Return a model for each option. All shares come from one training."""
        models, parts = {}, len({option == NEW_HEAD for option in options})
        if shares := {name: x for name, x in self.shares.items() if name in options}:
            train_on = self._train_head_on if self.start.head_arrays else self._add_trees
            moved = train_on(views, is_trial, lambda x: on_progress(x / parts), checkpoint)
            models = {name: moved(share) for name, share in shares.items()}
        if NEW_HEAD in options:
            head = new_head.train_new_head(
                self.start.head_arrays,
                self._with_zooms(views),
                self.recipe,
                self.device,
                lambda x: on_progress(1 - (1 - x) / parts),
                checkpoint,
            )
            # The old trees would vote for the old subject.
            models[NEW_HEAD] = Harf(self._new_head_recipe, self.start.columns, NO_TREES, head)
        return models

    def scores(self, model: Harf, photos: Sequence[TrainingView]) -> list[float]:
        """Return a quick IoU for each photo: the head's mean over its views, or else the leaves'.

        Marking nothing in an empty mask scores 1.
        """
        if not model.head_arrays:
            return [_leaves_iou(model, photo) for photo in photos]
        head = restore_head(model.head_arrays, self.device)

        def score(view: HeadView) -> float:
            sample = view.for_head()
            marked = head_logits(head, sample, self.device) > 0
            if sample.known is not None:
                marked &= sample.known > 127
            return iou(marked, sample.target > 127)

        each: list[list[HeadView]] = [[x, *self.zooms.get(x.stored_as, ())] for x in photos]
        return [float(np.mean([score(view) for view in views])) for views in each]

    def _train_head_on(
        self, views: Sequence[TrainingView], is_trial: bool, report: Report, checkpoint: Checkpoint
    ) -> Callable[[float], Harf]:
        """Train on in small steps. The result goes a share of the way there."""
        settings, old = self.recipe.adaptation, self.start.head_arrays
        steps = max(settings.min_steps, settings.epochs * len(views) // BATCH)
        course = Course(
            "head",
            restore_head(old, self.device),
            self._with_zooms(views) if learned_from_zooms(self.start) else views,
            -(-steps // _TRIAL_THRIFT) if is_trial and not settings.share else steps,
            settings.learning_rate,
        )
        follow_courses([course], self.recipe.training.seed, self.device, report, checkpoint)
        new = course.head.arrays()

        def moved(share: float) -> Harf:
            head = {key: old[key] + share * (x - old[key]) for key, x in new.items()}
            return Harf(self.recipe, self.start.columns, self.start.forest, head)

        return moved

    def _add_trees(
        self, views: Sequence[TrainingView], _: bool, report: Report, checkpoint: Checkpoint
    ) -> Callable[[float], Harf]:
        """Boost on from the old trees. The result multiplies the new ones' values by a share."""
        start, recipe = self.start, self.recipe
        maker = TableMaker(recipe, start.columns, checkpoint=checkpoint)
        table, held_out = (
            replace(each, starts=each.starts + start.forest(each.rows))
            for each in draw_tables(maker, *split(views, recipe))
        )
        added = boost(table, held_out, recipe, report, checkpoint)

        def moved(share: float) -> Harf:
            number = added.number * np.where(added.feature < 0, share, 1)
            return Harf(recipe, start.columns, start.forest + replace(added, number=number), {})

        return moved

    def _with_zooms(self, views: Sequence[TrainingView]) -> list[HeadView]:
        photos = dict.fromkeys(view.stored_as for view in views)
        zooms = [zoom for photo in photos for zoom in self.zooms.get(photo, ())]
        # Where few photos have one, they are repeated, or the head would hardly see them.
        return [*views, *zooms * max(1, len(views) // max(1, 2 * len(zooms)))]

    @property
    def _new_head_recipe(self) -> Recipe:
        """A setting that the user's recipe changed stays as it is."""
        ours, old = self.recipe.model_dump(), self.start.recipe.model_dump()
        changes = {
            table: {key: x for key, x in settings.items() if ours[table][key] == old[table][key]}
            for table, settings in _FOR_A_NEW_HEAD.items()
        }
        return self.recipe.changed(**changes, token_score={"depth": new_head.DEPTH})


def learned_from_zooms(model: Harf) -> bool:
    """Whether its head descends from a new one, which would forget the second look without them."""
    return bool(model.trained_on.get("zooms"))


def _leaves_iou(model: Harf, photo: TrainingView) -> float:
    columns, (parent,), (areas, shares, *_) = photo.columns, photo.arrays("parent"), photo.labels()
    rows = harf_rows(columns, model.columns, parent, model.recipe.hierarchy)
    marked = starting_logits(columns, parent) + model.forest(rows) > 0
    overlap, union = areas @ (shares * marked), areas @ np.maximum(shares, marked)
    return float((overlap + 1) / (union + 1))
