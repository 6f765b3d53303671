"""The token head's batches, read from storage ahead of the optimiser."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from saliency_core.training.augmentation import CHANNELS_DROPPED, Variation
from saliency_core.training.samples import HeadInput, HeadView

BATCH = 8
_BATCHES_AHEAD = 2


def batches(
    views: Sequence[HeadView],
    seed: int,
    steps: range,
    size: int = BATCH,
    dropped: float = CHANNELS_DROPPED,
) -> Generator[HeadInput, None, None]:
    """The batch of each step. It is the same whichever step the range begins with."""
    pool = ThreadPoolExecutor(size * _BATCHES_AHEAD)
    waiting: deque[tuple[list[Future[HeadInput]], Variation]] = deque()

    def oldest() -> HeadInput:
        reads, variation = waiting.popleft()
        return variation.batch([read.result() for read in reads])

    draws = _draws(views, seed, size, dropped)
    try:
        for chosen, variation in itertools.islice(draws, steps.start, steps.stop):
            waiting.append(([pool.submit(views[i].for_head) for i in chosen], variation))
            if len(waiting) > _BATCHES_AHEAD:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)


def _draws(
    views: Sequence[HeadView], seed: int, size: int, dropped: float
) -> Iterator[tuple[list[int], Variation]]:
    """Every view once an epoch."""
    random = np.random.default_rng(seed)
    _, columns, channels = views[0].for_head().tokens.shape
    order = itertools.chain.from_iterable(random.permutation(len(views)) for _ in itertools.count())
    while True:
        chosen = list(itertools.islice(order, size))
        yield chosen, Variation.draw(random, size, columns, channels, dropped)
