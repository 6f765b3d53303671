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
from saliency_core.features.device import gpu_failures, torch_device
from saliency_core.features.messages import DeepDistances, DeepRequest, require_finite
from saliency_core.features.score import score_features
from saliency_core.models import refinement
from saliency_core.models.base import Model, Prediction, Prepared
from saliency_core.models.compact import CompactMap
from saliency_core.models.extraction import Segmented, segment, segmenter_of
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
class Harf(Model[Segmented, DeepRequest, DeepDistances]):
    recipe: Recipe
    columns: list[str]
    """The basic features that the regressor sees, in order."""
    forest: Forest
    head_arrays: dict[str, np.ndarray]
    trained_on: dict[str, Any] = field(default_factory=dict)
    device: str = "auto"
    uses_backbone = True

    def __post_init__(self) -> None:
        settings = self.recipe.identity()
        # The file is only where the weights lay, and `revision` says what they are.
        backbone = settings["backbone"] | {"file": None}
        settings["backbone"] = {key: value for key, value in backbone.items() if value is not None}
        digest = hashlib.sha256(json.dumps([settings, self.columns], sort_keys=True).encode())
        for _, array in sorted(self.arrays().items()):
            digest.update(array.tobytes())
        self.id = f"{self.recipe.name}-{digest.hexdigest()[:12]}"
        self.companion = segmenter_of(self.recipe).companion

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"forest": vars(self.forest), "head": self.head_arrays}
        return {f"{part}/{key}": x for part, arrays in parts.items() for key, x in arrays.items()}

    def prepare(
        self, pixels: np.ndarray, companion: bytes | None = None
    ) -> Prepared[Segmented, DeepRequest]:
        segmented = segment(pixels, self.recipe, companion)
        return Prepared(segmented, segmented.request(self.recipe))

    def deep(self, inputs: Sequence[DeepRequest]) -> list[DeepDistances]:
        from saliency_core.features.deep import deep_step

        return deep_step(self.recipe.backbone, torch_device(self.device))(inputs, self._head)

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
        logits = (starting_logits(columns, tree.parent) + self.forest(rows)).astype(np.float32)
        require_finite(logits)
        return logits

    def paint(
        self, pixels: np.ndarray, segmented: Segmented, leaves: np.ndarray, score: np.ndarray | None
    ) -> Prediction:
        settings = self.recipe.refinement
        logits = refinement.pixel_logits(segmented.tree, leaves, score, settings)
        probability = refinement.sigmoid(logits)
        compact = CompactMap.of(probability, settings.guided, settings.sharpness)
        rows = compact.enlarged(pixels, segmented.pixels)
        return Prediction(rows, refinement.expected_iou(probability), compact)

    def trace(self, pixels: np.ndarray, companion: bytes | None = None) -> Trace:
        prepared = self.prepare(pixels, companion)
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

        with gpu_failures():
            return restore_head(
                self.head_arrays, self.recipe.token_score, torch_device(self.device)
            )
