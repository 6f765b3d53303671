"""Further views of a photo, cut round its subject, which teach a head the second look.

They depend on the mask, so they are made during training and never enter the feature store.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from saliency_core.features.deep import deep_step
from saliency_core.features.looks import box_round, look_inputs, pixels_of
from saliency_core.features.messages import Look
from saliency_core.inputs.masks import Mask
from saliency_core.models.selection import name_rank
from saliency_core.recipes.recipe import Recipe
from saliency_core.regions.scaling import shrink
from saliency_core.training.samples import HeadInput, head_targets

ReadPair = Callable[[str], tuple[np.ndarray, Mask]]
"""Takes a photo's stored name, and returns its pixels and its mask."""

_MOST_ZOOMS = 300
"""Each costs a pass of the backbone, and about 1 MB of memory."""
_KINDS = ((0.9, 1.3, True), None, (1.2, 2.2, False), (0.8, 1.5, True))
"""The least and most that a view's sides are of a second look's, and whether it is mirrored.

None is nearly the whole photo, mirrored. With many photos, only the first kinds are made.
"""
_SHIFT = 0.1


@dataclass(frozen=True)
class Zoom:
    sample: HeadInput

    def for_head(self) -> HeadInput:
        return self.sample


def make_zooms(
    photos: Sequence[str],
    read: ReadPair,
    recipe: Recipe,
    device: str,
    on_progress: Callable[[float], None],
) -> dict[str, list[Zoom]]:
    """Return zooms by each photo's stored name. Of very many photos, only the first get one."""
    photos, step = photos[:_MOST_ZOOMS], deep_step(recipe.backbone, device)
    kinds, zooms = _KINDS[: _MOST_ZOOMS // len(photos)], {}
    for done, photo in enumerate(photos, 1):
        pixels, mask = read(photo)
        random = np.random.default_rng([recipe.training.seed, int(name_rank(photo) * 2**48)])
        looks = [_look(mask.foreground, kind, random) for kind in kinds]
        source = shrink(pixels, recipe.looks.pixels)
        inputs = [look_inputs(source, look, recipe.backbone.size) for look in looks]
        tokens = step.tokens([square for square, _ in inputs])
        zooms[photo] = [
            Zoom(HeadInput(*found, guide, *_targets(mask, look, guide)))
            for found, (_, guide), look in zip(tokens, inputs, looks, strict=True)
        ]
        on_progress(done / len(photos))
    return zooms


def _look(
    subject: np.ndarray, kind: tuple[float, float, bool] | None, random: np.random.Generator
) -> Look:
    if kind is None:
        top, bottom, left, right = random.uniform(0, _SHIFT, 4)
        return Look((top, 1 - bottom, left, 1 - right), mirrored=True)
    if subject.any():
        top, bottom, left, right = box_round(subject)
    else:  # a false alarm could be anywhere, and the second look should deny it
        top, left = random.uniform(0.1, 0.6, 2)
        bottom, right = top + 0.3, left + 0.3
    least, most, mirrored = kind

    def varied(start: float, end: float) -> tuple[float, float]:
        side = (end - start) * random.uniform(least, most)
        middle = (start + end) / 2 + side * random.uniform(-_SHIFT, _SHIFT)
        return max(0, middle - side / 2), min(1, middle + side / 2)

    return Look((*varied(top, bottom), *varied(left, right)), mirrored=mirrored)


def _targets(mask: Mask, look: Look, guide: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    def seen(region: np.ndarray) -> np.ndarray:
        return region[pixels_of(look.box, region.shape)][:, :: -1 if look.mirrored else 1]

    ignored = None if mask.ignored is None else seen(mask.ignored)
    return head_targets(seen(mask.foreground), ignored, guide)
