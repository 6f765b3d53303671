"""The three steps from a photo to its basic features, shared by prediction and by the store."""

import hashlib
import heapq
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from saliency_core.errors import PictureError
from saliency_core.features.basic import Columns, basic_features
from saliency_core.features.device import resolve_device
from saliency_core.features.messages import CropRequest, DeepDistances, TokenRequest
from saliency_core.features.requests import crop_request, token_request
from saliency_core.features.views import extra_views
from saliency_core.features.weights import pinned
from saliency_core.models.base import Prepared
from saliency_core.models.selection import name_rank
from saliency_core.recipes.recipe import Recipe
from saliency_core.regions.scaling import shrink
from saliency_core.regions.tree import Tree
from saliency_core.regions.ward import colour_tree

FEATURES_VERSION = 1
"""Changes whenever the same recipe would give other features."""


@dataclass(frozen=True)
class Segmented:
    pixels: np.ndarray
    """The photo at the working size."""
    tree: Tree

    def request(self, recipe: Recipe, keep_tokens: bool = False) -> TokenRequest | CropRequest:
        if recipe.backbone.pooling == "crops":
            return crop_request(self.pixels, self.tree)
        return token_request(self.pixels, self.tree, recipe.backbone.size, keep_tokens)

    def features(self, recipe: Recipe, deep: DeepDistances) -> Columns:
        look = recipe.appearance
        return basic_features(self.pixels, self.tree, deep, look.histogram_bins, look.filter_bank)


def segment(pixels: np.ndarray, recipe: Recipe, ucm2: bytes | None = None) -> Segmented:
    pixels = shrink(pixels, recipe.regions.pixels)
    if recipe.reads_ucm2:
        from saliency_core.regions.ucm import read_ucm, ucm_tree

        if ucm2 is None:
            raise PictureError("No ucm2: this model reads a file of contours with each photo.")
        return Segmented(pixels, ucm_tree(read_ucm(ucm2), pixels.shape, recipe.regions.leaves))
    if recipe.regions.contours == "gpb":
        from saliency_core.regions.gpb import contour_tree

        return Segmented(pixels, contour_tree(pixels, recipe.regions.leaves))
    return Segmented(pixels, colour_tree(pixels, recipe.regions.leaves))


class Extractor:
    """Makes what the feature store holds of a photo: all that training needs but the mask.

    Arrays are named `view/array`. The view is `photo`, or another made from it.
    """

    def __init__(self, recipe: Recipe, device: str = "auto") -> None:
        self.recipe = recipe.model_copy(update={"backbone": pinned(recipe.backbone)})
        self.device = device
        settings = [
            FEATURES_VERSION,
            recipe.regions.model_dump(),
            recipe.appearance.model_dump(),
            self.recipe.backbone.model_dump(exclude={"file"}),
            recipe.training.extra_views,
        ]
        self.digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]

    def token_photos(self, names: Iterable[str]) -> set[str]:
        """The bounded set of photos that training reads, which keep tokens and extra views."""
        return set(heapq.nsmallest(self.recipe.training.max_photos, names, key=name_rank))

    def prepare(self, pixels: np.ndarray, keep_tokens: bool, ucm2: bytes | None = None) -> Prepared:
        views = {"photo": segment(pixels, self.recipe, ucm2)}
        arrays = {}
        if keep_tokens and self.recipe.training.extra_views:
            for name, picture, box in extra_views(views["photo"].pixels):
                views[name], arrays[f"{name}/box"] = segment(picture, self.recipe), np.array(box)
        requests = [view.request(self.recipe, keep_tokens) for view in views.values()]
        for name, request in zip(views, requests, strict=True):
            if keep_tokens and isinstance(request, TokenRequest):
                arrays[f"{name}/guide"] = request.guide
        return Prepared((views, arrays), requests)

    def deep(self, inputs: Sequence[Any]) -> list[list[DeepDistances]]:
        from saliency_core.features.deep import deep_step

        step = deep_step(self.recipe.backbone, resolve_device(self.device))
        results = iter(step([request for requests in inputs for request in requests]))
        return [[next(results) for _ in requests] for requests in inputs]

    def finish(self, for_finish: Any, deep: Sequence[DeepDistances]) -> dict[str, np.ndarray]:
        views, arrays = for_finish
        for (name, view), distances in zip(views.items(), deep, strict=True):
            columns = view.features(self.recipe, distances)
            arrays["columns"] = np.frombuffer("\n".join(columns).encode(), np.uint8)
            arrays[f"{name}/leaves"] = view.tree.leaves.astype(np.uint16)
            arrays[f"{name}/parent"] = view.tree.parent
            arrays[f"{name}/rows"] = np.column_stack(list(columns.values()))
            if distances.tokens is not None:
                arrays[f"{name}/tokens"] = distances.tokens
                arrays[f"{name}/token_scales"] = distances.token_scales
        return arrays


def stored_columns(arrays: Mapping[str, np.ndarray], view: str = "photo") -> Columns:
    names = arrays["columns"].tobytes().decode().split("\n")
    return dict(zip(names, arrays[f"{view}/rows"].T, strict=True))
