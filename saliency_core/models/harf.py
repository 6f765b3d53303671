"""A trained HARF model: a recipe, and what was learned."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from saliency_core.features.basic import Columns
from saliency_core.features.device import resolve_device
from saliency_core.features.messages import DeepDistances
from saliency_core.features.score import score_features
from saliency_core.models import refinement
from saliency_core.models.base import Model, Prediction, Prepared
from saliency_core.models.extraction import Segmented, segment
from saliency_core.models.forest import Forest
from saliency_core.models.rows import harf_rows, starting_logits
from saliency_core.recipes.recipe import Recipe
from saliency_core.regions.scaling import resize
from saliency_core.regions.tree import Tree

if TYPE_CHECKING:
    from saliency_core.models.head import TokenHead


@dataclass(frozen=True)
class Trace:
    """The steps of one prediction, at the working size."""

    pixels: np.ndarray
    tree: Tree
    token_map: np.ndarray | None
    leaf_map: np.ndarray
    map: np.ndarray


@dataclass
class Harf(Model):
    recipe: Recipe
    columns: list[str]
    """The basic features that the regressor sees, in order."""
    forest: Forest
    head_arrays: dict[str, np.ndarray]
    trained_on: dict[str, Any] = field(default_factory=dict)
    device: str = "auto"
    uses_backbone = True

    def __post_init__(self) -> None:
        settings = self.recipe.model_dump(exclude={"backbone": {"file"}}, exclude_none=True)
        digest = hashlib.sha256(json.dumps([settings, self.columns], sort_keys=True).encode())
        for _, array in sorted(self.arrays().items()):
            digest.update(array.tobytes())
        self.id = f"{self.recipe.name}-{digest.hexdigest()[:12]}"
        self.reads_ucm2 = self.recipe.reads_ucm2

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"forest": vars(self.forest), "head": self.head_arrays}
        return {f"{part}/{key}": x for part, arrays in parts.items() for key, x in arrays.items()}

    def prepare(self, pixels: np.ndarray, ucm2: bytes | None = None) -> Prepared:
        segmented = segment(pixels, self.recipe, ucm2)
        return Prepared(segmented, segmented.request(self.recipe))

    def deep(self, inputs: Sequence[Any]) -> list[DeepDistances]:
        from saliency_core.features.deep import deep_step

        return deep_step(self.recipe.backbone, resolve_device(self.device))(inputs, self._head)

    def finish(self, pixels: np.ndarray, for_finish: Segmented, deep: DeepDistances) -> Prediction:
        leaves = self.leaf_logits(
            for_finish.tree, for_finish.features(self.recipe, deep), deep.score
        )
        return self.paint(pixels, for_finish, leaves, deep.score)

    def leaf_logits(self, tree: Tree, columns: Columns, score: np.ndarray | None) -> np.ndarray:
        """Eq. 7 for each leaf, from the basic features and the token head's logits."""
        if score is not None:
            columns = columns | score_features(tree, columns, score)
        rows = harf_rows(columns, self.columns, tree.parent, self.recipe.hierarchy)
        return (starting_logits(columns, tree.parent) + self.forest(rows)).astype(np.float32)

    def paint(
        self, pixels: np.ndarray, segmented: Segmented, leaves: np.ndarray, score: np.ndarray | None
    ) -> Prediction:
        settings = self.recipe.refinement
        logits = refinement.pixel_logits(segmented.tree, leaves, score, settings)
        return Prediction(
            refinement.full_size_map(logits, segmented.pixels, pixels, settings),
            refinement.expected_iou(refinement.sigmoid(logits)),
        )

    def trace(self, pixels: np.ndarray, ucm2: bytes | None = None) -> Trace:
        prepared = self.prepare(pixels, ucm2)
        (deep,) = self.deep([prepared.for_device])
        segmented = prepared.for_finish
        working, tree = segmented.pixels, segmented.tree
        token_map = None
        if deep.score is not None:
            token_map = resize(expit(deep.score.astype(np.float32)), *tree.leaves.shape)
        leaves = self.leaf_logits(tree, segmented.features(self.recipe, deep), deep.score)
        final = self.paint(working, segmented, leaves, deep.score).map
        return Trace(working, tree, token_map, expit(leaves)[tree.leaves], final)

    @cached_property
    def _head(self) -> "TokenHead | None":
        if not self.head_arrays:
            return None
        from saliency_core.models.head import restore_head

        return restore_head(self.head_arrays, self.recipe.token_score, resolve_device(self.device))
