"""A new token head for a different subject, which keeps only how the old one places edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from saliency_core.features.head import TokenHead, restore_head
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.checkpoint import Arrays, Checkpoint
from saliency_core.training.samples import HeadInput, HeadView
from saliency_core.training.token_head import Course, follow_courses

DEPTH = 1
_BATCH, _DROPPED = 4, 0.6
"""A few dozen photos are soon learned by heart, so most channels are hidden at each step."""
_EXTRA_EPOCHS, _MOST_EXTRA_STEPS = 2.5, 6
"""With few photos it takes so many times the epochs, up to so many times `min_steps`."""
_VIEWS_MEASURED = 64


@dataclass(frozen=True)
class _Standardised:
    """A view whose channels have a mean of 0 and a deviation of 1 over the training photos."""

    view: HeadView
    mean: np.ndarray
    deviation: np.ndarray

    def for_head(self) -> HeadInput:
        sample = self.view.for_head()
        tokens = sample.tokens - (self.mean / sample.scales).astype(np.float32)
        return replace(sample, tokens=tokens, scales=sample.scales / self.deviation)


def train_new_head(
    start: Arrays,
    views: Sequence[HeadView],
    recipe: Recipe,
    device: str,
    on_progress: Callable[[float], None],
    checkpoint: Checkpoint,
) -> Arrays:
    """Train a small head on standardised tokens, and return one that takes them as they come."""
    settings, seed = recipe.adaptation, recipe.training.seed
    mean, deviation = _channel_statistics(views)
    steps = settings.epochs * len(views) / _BATCH
    extended = min(_EXTRA_EPOCHS * steps, _MOST_EXTRA_STEPS * settings.min_steps)
    course = Course(
        "new-head",
        _with_old_edges(start, seed).to(device),
        [_Standardised(view, mean, deviation) for view in views],
        round(max(settings.min_steps, steps, extended)),
        batch=_BATCH,
        dropped=_DROPPED,
    )
    follow_courses([course], seed, device, on_progress, checkpoint)
    arrays = course.head.arrays()
    weight = arrays["embed.weight"] / deviation
    return arrays | {
        "embed.weight": weight,
        "embed.bias": arrays["embed.bias"] - (weight * mean).sum(axis=1),
    }


def _with_old_edges(start: Arrays, seed: int) -> TokenHead:
    """The old head with new layers where it decides what the subject is."""
    with torch.random.fork_rng(devices=[]):
        head = restore_head(start, "cpu")
        torch.manual_seed(seed)
        new = TokenHead(head.embed.in_features, head.embed.out_features, DEPTH, fine=4)
    new.blocks[-1] = head.blocks[-1]  # the norm whose output the edge layers expect
    head.embed, head.blocks = new.embed, new.blocks
    return head


def _channel_statistics(views: Sequence[HeadView]) -> tuple[np.ndarray, np.ndarray]:
    moments = []
    for view in views[:: -(-len(views) // _VIEWS_MEASURED)]:
        sample = view.for_head()
        tokens = sample.tokens * sample.scales.astype(np.float32)
        moments.append([tokens.mean(axis=(0, 1)), np.square(tokens).mean(axis=(0, 1))])
    mean, mean_square = np.mean(moments, axis=0)
    return mean, np.sqrt(np.maximum(mean_square - mean**2, 1e-6))
