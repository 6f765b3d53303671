"""The three steps from a photo to its basic features, shared by prediction and by the store."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from saliency_core.features.basic import Columns, basic_features
from saliency_core.features.deep import deep_step
from saliency_core.features.device import resolve_device, torch_device
from saliency_core.features.messages import DeepDistances, DeepRequest, TokenRequest, require_finite
from saliency_core.features.precision import precision_name
from saliency_core.features.requests import crop_request, token_request
from saliency_core.features.views import extra_views
from saliency_core.features.weights import pinned
from saliency_core.models.base import Prepared
from saliency_core.models.selection import first_names
from saliency_core.recipes.recipe import Recipe
from saliency_core.regions.scaling import shrink
from saliency_core.regions.segmenter import ByColour, Segmenter
from saliency_core.regions.tree import Tree

FEATURES_VERSION = 1
"""Changes whenever the same recipe would give other features."""


@dataclass(frozen=True)
class Segmented:
    pixels: np.ndarray
    """The photo at the working size."""
    tree: Tree

    def request(self, recipe: Recipe, keep_tokens: bool = False) -> DeepRequest:
        if recipe.backbone.pooling == "crops":
            return crop_request(self.pixels, self.tree)
        return token_request(self.pixels, self.tree, recipe.backbone.size, keep_tokens)

    def features(self, recipe: Recipe, deep: DeepDistances) -> Columns:
        require_finite(deep.to_neighbours, deep.to_border, deep.token_scales, deep.score)
        require_finite(*(look.score for look in deep.looks))
        look = recipe.appearance
        return basic_features(self.pixels, self.tree, deep, look.histogram_bins, look.filter_bank)


def segmenter_of(recipe: Recipe) -> Segmenter:
    if recipe.regions.contours == "colour":
        return ByColour()
    from saliency_core.regions.contours.segmenters import SEGMENTERS  # slow to import

    return SEGMENTERS[recipe.regions.contours]


def segment(pixels: np.ndarray, recipe: Recipe, companion: bytes | None = None) -> Segmented:
    pixels = shrink(pixels, recipe.regions.pixels)
    return Segmented(pixels, segmenter_of(recipe).tree(pixels, recipe.regions.leaves, companion))


class Views(NamedTuple):
    """A photo and its extra views by name, and those of their arrays that need no device."""

    segmented: dict[str, Segmented]
    arrays: dict[str, np.ndarray]


class Extractor:
    """Makes what the feature store holds of a photo: all that training needs but the mask.

    Arrays are named `view/array`. The view is `photo`, or another made from it.
    """

    def __init__(self, recipe: Recipe, device: str = "auto") -> None:
        self.recipe = recipe.model_copy(update={"backbone": pinned(recipe.backbone)})
        self.device = device
        self.companion = segmenter_of(recipe).companion

    @property
    def digest(self) -> str:
        """Names these features in a store. For `cpu` and `cuda`, it needs no PyTorch and no GPU."""
        stored = self.recipe.identity()
        del stored["backbone"]["file"]
        tables = (stored[name] for name in ("regions", "appearance", "backbone"))
        settings = [FEATURES_VERSION, *tables, stored["training"]["extra_views"]]
        device = self.device if self.device == "cuda" else resolve_device(self.device)
        if precision := precision_name(device):
            settings.append(precision)
        return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]

    def token_photos(self, names: Iterable[str]) -> set[str]:
        """The photos that training reads, which keep tokens and extra views."""
        return first_names(names, self.recipe.training.max_photos)

    def prepare(
        self, pixels: np.ndarray, keep_tokens: bool, companion: bytes | None = None
    ) -> Prepared[Views, list[DeepRequest]]:
        views = {"photo": segment(pixels, self.recipe, companion)}
        arrays = {}
        if keep_tokens and self.recipe.training.extra_views:
            for name, picture, box in extra_views(views["photo"].pixels):
                views[name], arrays[f"{name}/box"] = segment(picture, self.recipe), np.array(box)
        requests = [view.request(self.recipe, keep_tokens) for view in views.values()]
        for name, request in zip(views, requests, strict=True):
            if keep_tokens and isinstance(request, TokenRequest):
                arrays[f"{name}/guide"] = request.guide
        return Prepared(Views(views, arrays), requests)

    def deep(self, inputs: Sequence[Sequence[DeepRequest]]) -> list[list[DeepDistances]]:
        step = deep_step(self.recipe.backbone, torch_device(self.device))
        results = iter(step([request for requests in inputs for request in requests]))
        return [[next(results) for _ in requests] for requests in inputs]

    def finish(self, for_finish: Views, deep: Sequence[DeepDistances]) -> dict[str, np.ndarray]:
        views, arrays = for_finish.segmented, dict(for_finish.arrays)
        for (name, view), distances in zip(views.items(), deep, strict=True):
            columns = view.features(self.recipe, distances)
            arrays["columns"] = np.frombuffer("\n".join(columns).encode(), np.uint8)
            arrays[f"{name}/leaves"] = view.tree.leaves.astype(np.uint16)
            arrays[f"{name}/parent"] = view.tree.parent
            arrays[f"{name}/rows"] = np.column_stack(list(columns.values()))
            if distances.tokens is not None and distances.token_scales is not None:
                arrays[f"{name}/tokens"] = distances.tokens
                arrays[f"{name}/token_scales"] = distances.token_scales
        return arrays


def stored_columns(arrays: Mapping[str, np.ndarray], view: str = "photo") -> Columns:
    names = arrays["columns"].tobytes().decode().split("\n")
    return dict(zip(names, arrays[f"{view}/rows"].T, strict=True))
