import numpy as np
import pytest

from saliency_core.training.augmentation import Variation
from saliency_core.training.samples import HeadInput


def sample(random):
    """Tokens, guide and target all say the same of each cell."""
    cells, scale = random.integers(1, 30, (6, 6), np.int8), random.choice([1, 2, 4])
    target = np.kron(cells * scale, np.ones((8, 8))).astype(np.uint8)
    tokens = np.dstack([cells] * 400)
    return HeadInput(tokens, np.full(400, scale), np.dstack([target] * 3), target, 255 - target)


def test_tokens_guide_and_target_stay_together_and_the_samples_stay_whole():
    random = np.random.default_rng(0)
    samples = [sample(random) for _ in range(4)]
    before = [each.target.copy() for each in samples]
    kinds = set()
    for _ in range(30):
        batch = Variation.draw(random, 4, 6, 400).batch(samples)
        values = batch.tokens * batch.scales
        assert values.mean(axis=3) == pytest.approx(batch.target[:, ::8, ::8], rel=0.2)
        assert (values == 0).mean() == pytest.approx(0.4, abs=0.05)
        assert (batch.guide[..., 0] == batch.target).all()
        assert (batch.known == 255 - batch.target).all()
        ends = ((0, 0), (-1, -1), (0, -1), (-1, 0))
        kinds.add(tuple((batch.target[0, :, a] == before[0][:, b]).all() for a, b in ends))
    assert len(kinds) == 4  # mirrored or not, spliced or not
    assert all((each.target == kept).all() for each, kept in zip(samples, before, strict=True))
