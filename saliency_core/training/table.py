"""The regressor's rows: a bounded number of leaves, drawn evenly from the views."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from saliency_core.errors import UsageError
from saliency_core.features.score import score_features
from saliency_core.models.rows import harf_rows, starting_logits
from saliency_core.recipes.recipe import Recipe
from saliency_core.regions.tree import Tree
from saliency_core.training.checkpoint import NO_CHECKPOINT, Checkpoint
from saliency_core.training.samples import TrainingView

_MAJORITY = 0.75
"""The paper's regressor learns only from leaves that are at least this pure."""
_VIEWS_A_PIECE = 50
_MOST_VIEWS, _ROWS_A_VIEW = 3000, 50
"""Scoring a view costs far more than its rows, so they come from a bounded number of views."""


@dataclass(frozen=True)
class Table:
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    starts: np.ndarray


@dataclass(frozen=True)
class TableMaker:
    recipe: Recipe
    columns: Sequence[str]
    logits: Callable[[TrainingView], np.ndarray] | None = None
    """The token score of a view, if the recipe has one."""
    map: Callable[[Callable[[int], None], range], Iterable[None]] = map
    checkpoint: Checkpoint = NO_CHECKPOINT

    def draw(
        self,
        name: str,
        views: Sequence[TrainingView],
        budget: int,
        on_progress: Callable[[float], None],
    ) -> Table:
        """At most `budget` leaves. Only the views that hold one are read."""
        random = np.random.default_rng(self.recipe.training.seed)
        if len(views) > (most := max(_MOST_VIEWS, budget // _ROWS_A_VIEW)):
            views = [views[i] for i in np.sort(random.choice(len(views), most, replace=False))]
        first_leaf = np.cumsum([0] + [len(self._usable(view)[0]) for view in views])
        if not (total := first_leaf[-1]):
            raise UsageError("No region lies mostly inside or outside its mask: check the masks.")
        drawn = np.sort(random.choice(total, min(budget, total), replace=False))
        first_row = np.searchsorted(drawn, first_leaf)
        hierarchy = self.recipe.hierarchy
        width = len(self.columns) * (1 + hierarchy.kind * hierarchy.beta)
        table = Table(np.empty((len(drawn), width), np.float32), *np.empty((3, len(drawn))))

        def fill(first: int) -> None:
            last = min(first + _VIEWS_A_PIECE, len(views))
            piece = {key: x[first_row[first] : first_row[last]] for key, x in vars(table).items()}
            if saved := self.checkpoint.load(f"{name}-{first}"):
                for key, array in piece.items():
                    array[:] = saved[key]
                return
            for index in range(first, last):
                rows = slice(first_row[index], first_row[index + 1])
                if rows.stop > rows.start:
                    part = self._of_view(views[index], drawn[rows] - first_leaf[index])
                    for key, array in vars(table).items():
                        array[rows] = getattr(part, key)
            self.checkpoint.save(f"{name}-{first}", piece)

        pieces = range(0, len(views), _VIEWS_A_PIECE)
        for done, _ in enumerate(self.map(fill, pieces), 1):
            on_progress(done / len(pieces))
        return table

    def _usable(self, view: TrainingView) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The leaves that can be learned from, with their labels and their weights."""
        areas, shares, *_ = view.labels()
        weights = np.sqrt(areas / (areas.mean() or 1))
        leaves = np.flatnonzero(weights)
        if self.recipe.regressor.loss == "exponential":
            leaves = leaves[np.maximum(shares, 1 - shares)[leaves] >= _MAJORITY]
            shares, weights = shares.round(), np.ones_like(weights)
        return leaves, shares[leaves].clip(0, 1), weights[leaves]

    def _of_view(self, view: TrainingView, drawn: np.ndarray) -> Table:
        leaves, labels, weights = (x[drawn] for x in self._usable(view))
        columns, (parent,) = view.columns, view.arrays("parent")
        if self.logits:
            tree = Tree(view.arrays("leaves")[0].astype(np.int32), parent)
            columns |= score_features(tree, columns, self.logits(view))
        rows = harf_rows(columns, self.columns, parent, self.recipe.hierarchy, leaves)
        return Table(rows, labels, weights, starting_logits(columns, parent)[leaves])
