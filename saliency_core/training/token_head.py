"""Training the token head, and scoring photos with heads that never saw them."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from saliency_core.features.head import TokenHead
from saliency_core.features.precision import fast_dtype
from saliency_core.models.selection import fold_numbers
from saliency_core.recipes.recipe import Recipe
from saliency_core.training.augmentation import CHANNELS_DROPPED, stacked
from saliency_core.training.batches import BATCH, batches
from saliency_core.training.checkpoint import NO_CHECKPOINT, Arrays, Checkpoint
from saliency_core.training.samples import HeadInput, HeadView, TrainingView

_LEARNING_RATE = 3e-3
_WARM_UP = 0.1
_IOU_WEIGHT = 2
_FOLD_THRIFT = 8
"""A fold's head only shows the regressor how a head errs, so it may take far fewer steps."""
_SAVE_SECONDS = 20
_MOMENTS = ("exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Heads:
    """The head that saw every training photo, and for each fold one that saw the other folds."""

    final: TokenHead
    without: dict[str, TokenHead]
    """By the stored name of a training photo: the head that did not see it."""
    device: str

    def unseen_logits(self, view: TrainingView) -> np.ndarray:
        head = self.without.get(view.stored_as, self.final)
        return head_logits(head, view.for_head(), self.device)


class Course(NamedTuple):
    """What one head is to learn from, and how."""

    name: str
    head: TokenHead
    views: Sequence[HeadView]
    steps: int
    rate: float = _LEARNING_RATE
    batch: int = BATCH
    dropped: float = CHANNELS_DROPPED


def train_heads(
    views: Sequence[TrainingView],
    recipe: Recipe,
    device: str,
    on_progress: Callable[[float], None],
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> Heads:
    settings, seed = recipe.token_score, recipe.training.seed
    # Even folds, in which a photo's views stay with it.
    fold_of = fold_numbers((view.photo for view in views), settings.folds)
    channels = len(views[0].for_head().scales)
    courses = {}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for fold in (None, *sorted(set(fold_of.values()))):
            seen = [view for view in views if fold_of[view.photo] != fold]
            steps = max(settings.min_steps, settings.epochs * len(seen) // BATCH)
            if most := settings.max_steps:
                steps = min(steps, most if fold is None else max(1, most // _FOLD_THRIFT))
            name = "head" if fold is None else f"head-without-{fold}"
            head = TokenHead(channels, settings.width, settings.depth, settings.fine_width).to(
                device
            )
            courses[fold] = Course(name, head, seen, steps)
    follow_courses(list(courses.values()), seed, device, on_progress, checkpoint)
    without = {view.stored_as: courses[fold_of[view.photo]].head for view in views}
    return Heads(courses[None].head, without, device)


@torch.no_grad()
def head_logits(head: TokenHead, sample: HeadInput, device: str) -> np.ndarray:
    """Score one picture."""
    return _forward(head, stacked([sample]), device)[0].half().cpu().numpy()


@contextmanager
def single_threads(most: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose threads compute alone, so that no result depends on the number of cores."""
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(min(threads, most), initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def follow_courses(
    courses: list[Course],
    seed: int,
    device: str,
    on_progress: Callable[[float], None],
    checkpoint: Checkpoint,
) -> None:
    """Train each course's head in place, from where the checkpoint has it."""
    optimisers = {course.name: _optimiser(course.head) for course in courses}
    done = {
        name: _restore(head, optimisers[name], checkpoint.load(name)) for name, head, *_ in courses
    }
    total, stop = sum(course.steps for course in courses), threading.Event()

    def follow(course: Course) -> None:
        name, head, views, steps, rate, size, dropped = course
        optimiser, saved = optimisers[name], time.monotonic()
        with closing(batches(views, seed, range(done[name], steps), size, dropped)) as stream:
            for batch in stream:
                position = (done[name] + 0.5) / steps
                share = min(position / _WARM_UP, (1 - position) / (1 - _WARM_UP))
                _step(head, optimiser, rate * share, batch, device)
                done[name] += 1
                if done[name] == steps or time.monotonic() - saved >= _SAVE_SECONDS:
                    checkpoint.save(name, _state(head, optimiser, done[name]))
                    saved = time.monotonic()
                on_progress(sum(done.values()) / total)
                if stop.is_set():
                    return

    with single_threads(len(courses)) as pool:
        try:
            list(pool.map(follow, courses))
        finally:
            stop.set()


def _optimiser(head: TokenHead) -> torch.optim.AdamW:
    return torch.optim.AdamW(head.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True)


def _step(
    head: TokenHead, optimiser: torch.optim.AdamW, rate: float, batch: HeadInput, device: str
) -> None:
    optimiser.param_groups[0]["lr"] = rate
    target = torch.from_numpy(batch.target).to(device) / 255
    known = None if batch.known is None else torch.from_numpy(batch.known).to(device) / 255
    optimiser.zero_grad()
    _loss(_forward(head, batch, device), target, known).backward()
    torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0, foreach=True)
    optimiser.step()


def _state(head: TokenHead, optimiser: torch.optim.AdamW, step: int) -> Arrays:
    moments = {
        f"{moment}/{name}": optimiser.state[weight][moment].cpu().numpy()
        for name, weight in head.named_parameters()
        for moment in _MOMENTS
    }
    return head.arrays() | moments | {"step": np.array(step)}


@torch.no_grad()
def _restore(head: TokenHead, optimiser: torch.optim.AdamW, state: Arrays | None) -> int:
    """Returns the number of steps that were taken."""
    if state is None:
        return 0
    step = int(state["step"])
    for name, weight in head.named_parameters():
        weight.copy_(torch.tensor(state[name]))
        # The fused optimiser needs its moments laid out in memory as the weights are.
        optimiser.state[weight] = {
            moment: torch.empty_like(weight).copy_(torch.tensor(state[f"{moment}/{name}"]))
            for moment in _MOMENTS
        } | {"step": torch.tensor(float(step), device=weight.device)}
    return step


def _forward(head: TokenHead, batch: HeadInput, device: str) -> Tensor:
    tokens, scales, guide = (
        torch.from_numpy(x).to(device) for x in (batch.tokens, batch.scales, batch.guide)
    )
    # Float16 gradients would need scaling, so a GPU trains in float32.
    dtype = fast_dtype(device) if device == "cpu" else torch.float32
    tokens = tokens.to(dtype).mul_(scales.to(dtype))
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        return head(tokens, guide).float()


def _loss(logits: Tensor, target: Tensor, known: Tensor | None = None) -> Tensor:
    """Cross-entropy, and a soft IoU so that small subjects count as much as large ones.

    `target` and `known` are the shares of each pixel that are salient, and that are not ignored.
    """
    probability = logits.sigmoid()
    overlap = (probability * target).sum(dim=(1, 2))
    chosen = probability if known is None else probability * known
    union = (chosen + target).sum(dim=(1, 2)) - overlap
    # An empty mask has no IoU.
    missed = (1 - overlap / (union + 1)) * (target.amax(dim=(1, 2)) > 0)
    weight = None
    if known is not None:
        target = (target / known.clamp(min=1 / 255)).clamp(max=1)
        weight = known / known.mean().clamp(min=1 / 255)
    return F.binary_cross_entropy_with_logits(logits, target, weight) + _IOU_WEIGHT * missed.mean()
