"""A trained HARF model: a recipe, and what was learned."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import expit

from saliency_core.features.basic import Columns
from saliency_core.features.deep import DeepStep, deep_step
from saliency_core.features.device import torch_device
from saliency_core.features.graphs import Order, backbone_orders, head_order, provide
from saliency_core.features.looks import closer_looks
from saliency_core.features.messages import DeepDistances, DeepRequest, TokenRequest, require_finite
from saliency_core.features.runtime import Head
from saliency_core.features.score import score_features
from saliency_core.inputs.strips import whole
from saliency_core.models import merging, refinement
from saliency_core.models.base import Model, Prediction, Prepared
from saliency_core.models.compact import CompactMap
from saliency_core.models.extraction import Segmented, segment, segmenter_of
from saliency_core.models.forest import Forest
from saliency_core.models.rows import harf_rows, starting_logits
from saliency_core.models.shipped import cost_of
from saliency_core.recipes.recipe import CELL, BackboneSettings, Recipe
from saliency_core.regions.scaling import resize, shrink
from saliency_core.regions.tree import Tree

_DETAIL_FOR_CONFIDENCE = 0.3
"""A head that learned from few photos is too sure. An outline that cuts across leaves shows it."""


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
    uses_backbone = has_confidence = True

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
        self.cost = cost_of(self.recipe.backbone.name, self.recipe.backbone.size)
        self._heads: dict[BackboneSettings, Head] = {}

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"forest": vars(self.forest), "head": self.head_arrays}
        return {f"{part}/{key}": x for part, arrays in parts.items() for key, x in arrays.items()}

    def prepare(
        self, pixels: np.ndarray, companion: bytes | None = None
    ) -> Prepared[Segmented, DeepRequest]:
        segmented = segment(pixels, self.recipe, companion)
        request = segmented.request(self.recipe)
        if self._looks_again and isinstance(request, TokenRequest):
            request = replace(request, source=shrink(pixels, self.recipe.looks.pixels))
        return Prepared(segmented, request)

    def deep(self, inputs: Sequence[DeepRequest]) -> list[DeepDistances]:
        step, head = self._network(self.recipe.backbone)
        found, settings = step(inputs, head), self.recipe.looks
        wanted = {
            (photo, look): (request.source, look)
            for photo, (request, first) in enumerate(zip(inputs, found, strict=True))
            if isinstance(request, TokenRequest)
            and request.source is not None
            and first.score is not None
            for look in closer_looks(
                first.score, request.source.shape, self.recipe.look_backbone.size, settings
            )
        }
        if wanted:
            step, head = self._network(self.recipe.look_backbone)
            assert head
            for (photo, _), look in zip(
                wanted, step.look_again([*wanted.values()], head), strict=True
            ):
                found[photo] = replace(found[photo], looks=(*found[photo].looks, look))
        return found

    def finish(self, pixels: np.ndarray, for_finish: Segmented, deep: DeepDistances) -> Prediction:
        score, leaves = self._scores(for_finish, deep)
        return self.paint(pixels, for_finish, leaves, score, deep)

    def leaf_logits(self, tree: Tree, columns: Columns, score: np.ndarray | None) -> np.ndarray:
        """Eq. 7 for each leaf, from the basic features and the token head's logits."""
        if score is not None:
            columns = columns | score_features(tree, columns, score)
        rows = harf_rows(columns, self.columns, tree.parent, self.recipe.hierarchy)
        logits = (starting_logits(columns, tree.parent) + self.forest(rows)).astype(np.float32)
        require_finite(logits)
        return logits

    def paint(
        self,
        pixels: np.ndarray,
        segmented: Segmented,
        leaves: np.ndarray,
        score: np.ndarray | None = None,
        deep: DeepDistances | None = None,
    ) -> Prediction:
        settings, small = self.recipe.refinement, segmented.pixels
        logits = refinement.pixel_logits(segmented.tree, leaves, score, settings)
        if settings.confidence_from == "leaves":
            doubting = settings.model_copy(update={"detail": _DETAIL_FOR_CONFIDENCE})
            blend = refinement.pixel_logits(segmented.tree, leaves, score, doubting)
            confidence = refinement.confidence(blend, 1, settings)
        else:
            agreement = merging.agreement(deep.score, deep.looks) if deep else 1
            confidence = refinement.confidence(logits, agreement, settings)
        if deep and deep.looks and deep.score is not None and pixels.size > small.size:
            # Closer looks see more than the tree does. It keeps its say, but not its outlines.
            area = merging.zoom(deep.score, deep.looks) * self.recipe.regions.pixels
            looks = self.recipe.looks
            small = shrink(pixels, round(min(area, looks.pixels)))
            finer = merging.merged(deep.score, deep.looks, small.shape, looks.second_weight)
            logits = finer + refinement.blurred(logits - score, finer.shape)
        probability = refinement.sigmoid(logits)
        compact = CompactMap.of(probability, settings.guided, settings.sharpness)
        return Prediction(compact.enlarged(pixels, small), confidence, compact)

    def trace(self, pixels: np.ndarray, companion: bytes | None = None) -> Trace:
        prepared = self.prepare(pixels, companion)
        (deep,) = self.deep([prepared.for_device])
        segmented = prepared.for_finish
        working, tree = segmented.pixels, segmented.tree
        score, leaves = self._scores(segmented, deep)
        final = self.paint(working, segmented, leaves, score, deep).map
        token_map = None if score is None else expit(score)
        return Trace(working, tree, token_map, expit(leaves)[tree.leaves], final)

    def rehearse(self, pixels: np.ndarray) -> None:
        """Run the CPU steps alone, on distances of zero, so that their kernels are compiled."""
        segmented = self.prepare(pixels).for_finish
        tree = segmented.tree
        layers = max(
            [0, *(int(name.rpartition("_")[2]) for name in self.columns if "/deep_" in name)]
        )
        score = np.zeros((2, 2), np.float16) if self.head_arrays else None
        zeros = (np.zeros((layers, len(x)), np.float32) for x in (tree.neighbours[0], tree.parent))
        whole(
            self.finish(
                pixels, segmented, DeepDistances(next(zeros), next(zeros), score=score)
            ).rows
        )

    def graph_orders(self) -> list[Order]:
        """What the CPU needs in order to run this model."""
        backbones = [self.recipe.backbone, *[self.recipe.look_backbone] * self._looks_again]
        heads = [head_order(self.head_arrays, each.size // CELL) for each in backbones]
        return backbone_orders(*backbones) + (heads if self.head_arrays else [])

    @property
    def _looks_again(self) -> bool:
        looks = self.recipe.looks
        return bool(self.head_arrays and (looks.second_below or looks.tiles))

    def _scores(
        self, segmented: Segmented, deep: DeepDistances
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """The token head's logits at the working size, and the leaves'."""
        tree, columns, score = segmented.tree, segmented.features(self.recipe, deep), deep.score
        if deep.looks and score is not None:
            weight = self.recipe.looks.second_weight
            score = merging.merged(score, deep.looks, tree.leaves.shape, weight)
        leaves = self.leaf_logits(tree, columns, score)
        return score if score is None else resize(
            score.astype(np.float32), *tree.leaves.shape
        ), leaves

    def _network(self, backbone: BackboneSettings) -> tuple[DeepStep, Head | None]:
        device = torch_device(self.device)
        if device == "cpu" and self.head_arrays and not self._heads:
            provide(self.graph_orders())  # together, since each export starts PyTorch
        step = deep_step(backbone, device)
        if self.head_arrays and backbone not in self._heads:
            self._heads[backbone] = step.runtime.head(self.head_arrays, backbone.size // CELL)
        return step, self._heads.get(backbone)
