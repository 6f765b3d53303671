"""Batches for the token head, varied so that it cannot learn its photos by heart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from saliency_core.training.samples import HeadInput

CHANNELS_DROPPED = 0.4


def stacked(samples: Sequence[HeadInput]) -> HeadInput:
    """One sample whose arrays have a batch axis, and whose scales broadcast over its tokens."""
    known = None
    if any(x.known is not None for x in samples):
        whole = np.full_like(samples[0].target, 255)
        known = np.stack([whole if x.known is None else x.known for x in samples])
    return HeadInput(
        np.stack([x.tokens for x in samples]),
        np.stack([x.scales for x in samples])[:, None, None],
        np.stack([x.guide for x in samples]),
        np.stack([x.target for x in samples]),
        known,
    )


class Variation(NamedTuple):
    """A batch may be mirrored or spliced, and lacks some of its channels."""

    mirrored: bool
    kept: np.ndarray
    seam: int | None
    dropped: float
    """The share of channels that is not `kept`, on average."""

    @classmethod
    def draw(
        cls,
        random: np.random.Generator,
        count: int,
        columns: int,
        channels: int,
        dropped: float = CHANNELS_DROPPED,
    ) -> "Variation":
        mirrored = random.random() < 0.5
        kept = random.random((count, 1, 1, channels)) >= dropped
        seam = None
        if random.random() < 0.5:
            seam = int(random.integers(columns // 3, columns - columns // 3 + 1))
        return cls(mirrored, kept, seam, dropped)

    def batch(self, samples: Sequence[HeadInput]) -> HeadInput:
        batch = stacked([_mirrored(x) for x in samples] if self.mirrored else samples)
        batch.scales = batch.scales * self.kept / (1 - self.dropped)
        if self.seam is not None:
            _splice(batch, self.seam)
        return batch


def _mirrored(sample: HeadInput) -> HeadInput:
    return HeadInput(
        sample.tokens[:, ::-1],
        sample.scales,
        sample.guide[:, ::-1],
        sample.target[:, ::-1],
        None if sample.known is None else sample.known[:, ::-1],
    )


def _splice(batch: HeadInput, seam: int) -> None:
    """Pass what is right of the seam on to the next picture. Few photos have two subjects."""
    columns = batch.tokens.shape[2]
    batch.scales = batch.scales.repeat(columns, axis=2)
    for array in (batch.tokens, batch.scales, batch.guide, batch.target, batch.known):
        if array is not None:
            right = array[:, :, seam * array.shape[2] // columns :]
            right[:] = np.roll(right, 1, axis=0)
