"""Training the token head, and scoring photos with heads that never saw them."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from saliency_core.features.precision import fast_dtype
from saliency_core.models.head import TokenHead
from saliency_core.models.selection import name_rank
from saliency_core.recipes.recipe import TokenScoreSettings
from saliency_core.training.augmentation import stacked, varied
from saliency_core.training.samples import HeadInput, TrainingView

_BATCH = 8
_LEARNING_RATE = 3e-3
_WARM_UP = 0.1
_IOU_WEIGHT = 2


def assign_folds(samples: Sequence[TrainingView], folds: int) -> list[int]:
    """Even folds, in which a photo's views stay with it. Flips are made within a fold."""
    photos = sorted({sample.photo for sample in samples}, key=name_rank)
    fold_of = {photo: index % folds for index, photo in enumerate(photos)}
    return [fold_of[sample.photo] for sample in samples]


def train_heads(
    training: Sequence[TrainingView],
    validation: Sequence[TrainingView],
    settings: TokenScoreSettings,
    seed: int,
    device: str,
    on_progress: Callable[[float], None],
) -> tuple[TokenHead, list[np.ndarray]]:
    """The head that saw all of `training`, and logits for `training` and `validation` in order.

    Each training sample is scored by a head that did not see its fold.
    """
    tokens = [sample.for_head for sample in (*training, *validation) if sample.for_head]
    folds = assign_folds(training, settings.folds)
    # Validation is one more fold, so the head that leaves it out is the final one.
    fold_of = np.array(folds + [-1] * len(validation))
    held_out = sorted({-1, *folds})
    seen = {fold: np.flatnonzero((fold_of != fold) & (fold_of >= 0)) for fold in held_out}
    steps = {
        fold: max(settings.min_steps, settings.epochs * len(seen[fold]) // _BATCH) for fold in seen
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        heads = {fold: TokenHead(len(tokens[0].scales), settings).to(device) for fold in seen}
    scores = {}
    done, stop = itertools.count(1), threading.Event()

    def train_and_score(fold: int) -> None:
        # One thread a head, so that the result does not depend on the number of cores.
        torch.set_num_threads(1)
        examples = [tokens[index] for index in seen[fold]]
        for _ in _descend(heads[fold], examples, steps[fold], seed, device):
            on_progress(next(done) / sum(steps.values()))
            if stop.is_set():
                return
        with torch.no_grad():
            for index in np.flatnonzero(fold_of == fold):
                logits = _forward(heads[fold], stacked([tokens[index]]), device)
                scores[index] = logits[0].half().cpu().numpy()

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(min(threads, len(held_out))) as pool:
        try:
            list(pool.map(train_and_score, held_out))
        finally:
            stop.set()
            torch.set_num_threads(threads)
    return heads[-1], [scores[index] for index in range(len(tokens))]


def _descend(
    head: TokenHead, examples: Sequence[HeadInput], steps: int, seed: int, device: str
) -> Iterator[None]:
    """Takes one step of the optimiser each time it is resumed."""
    random = np.random.default_rng(seed)
    order = itertools.chain.from_iterable(
        random.permutation(len(examples)) for _ in itertools.count()
    )
    optimiser = torch.optim.AdamW(
        head.parameters(), betas=(0.9, 0.98), weight_decay=0.05, fused=True
    )
    for step in range(steps):
        position = (step + 0.5) / steps
        rate = _LEARNING_RATE * min(position / _WARM_UP, (1 - position) / (1 - _WARM_UP))
        optimiser.param_groups[0]["lr"] = rate
        batch = varied([examples[index] for index in itertools.islice(order, _BATCH)], random)
        target = torch.from_numpy(batch.target).to(device) / 255
        known = None if batch.known is None else torch.from_numpy(batch.known).to(device) / 255
        optimiser.zero_grad()
        _loss(_forward(head, batch, device), target, known).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0, foreach=True)
        optimiser.step()
        yield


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
