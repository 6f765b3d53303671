from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saliency_core.features.views import close_up
from saliency_core.models.extraction import Extractor
from saliency_core.models.selection import validation_names
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training.samples import label_views
from saliency_core.training.token_head import train_heads
from trees import FIVE_LEAVES
from views import token_view


def test_scores_are_out_of_fold_for_a_photo_and_its_views():
    # Labels are random, so they can be recalled but never predicted.
    random = np.random.default_rng(0)
    labels, samples = random.permutation(48) % 2, []
    for photo, label in enumerate(labels):
        tokens = np.tile(random.integers(-99, 99, 96, np.int8), (2, 2, 1))
        target = np.full((16, 16), 255 * label, np.uint8)
        samples += [token_view(photo, tokens, target)] * 2
    recipe = load_recipe().changed(token_score={"width": 32, "depth": 0, "min_steps": 200})
    heads = train_heads(samples, recipe, "cpu", lambda _: None)
    scores = [
        each.unseen_logits(x) for each in (heads, replace(heads, without={})) for x in samples
    ]
    right = np.array([score.mean() > 0 for score in scores]).reshape(2, -1) == labels.repeat(2)
    out_of_fold, recalled = right.mean(axis=1)
    assert out_of_fold < 0.7
    assert recalled > 0.95


def test_a_corner_is_a_negative_only_while_its_mask_is_empty():
    view = {"leaves": FIVE_LEAVES.leaves, "parent": FIVE_LEAVES.parent, "rows": np.zeros((9, 1))}
    arrays = {f"{name}/{key}": x for name in ("photo", "corner") for key, x in view.items()}
    arrays |= {"columns": np.frombuffer(b"x", np.uint8), "corner/box": np.array([0, 0.3, 0, 0.3])}
    photo, corner = dict(label_views(arrays, FIVE_LEAVES.leaves == 4)).values()
    assert photo.shares.tolist() == [0, 0, 0, 0, 1]
    assert not corner.shares.any()
    assert len(dict(label_views(arrays, FIVE_LEAVES.leaves == 0))) == 1


def test_a_close_up_is_labelled_by_the_part_of_the_mask_that_it_shows():
    mask = np.zeros((90, 120), bool)
    mask[30:70, 40:90] = True
    picture, box = close_up(np.dstack([mask * np.uint8(255)] * 3), np.random.default_rng(1))
    leaves = (picture[..., 0] > 128).astype(np.uint16)
    view = {"leaves": leaves, "parent": np.array([2, 2, 2]), "rows": np.zeros((3, 1))}
    arrays = {f"{name}/{key}": x for name in ("photo", "close") for key, x in view.items()}
    arrays |= {"columns": np.frombuffer(b"x", np.uint8), "close/box": np.array(box)}
    _, close = dict(label_views(arrays, mask)).values()
    assert close.shares == pytest.approx([0, 1], abs=0.02)
    assert len(dict(label_views(arrays, np.zeros_like(mask)))) == 1


@given(st.integers(100, 3000), st.integers(1, 3000))
def test_a_photo_that_trained_never_validates_as_the_dataset_grows(count, added):
    names = [f"photo{n}" for n in range(count + added)]
    before, after = validation_names(names[:count], 0.15), validation_names(names, 0.15)
    assert after & set(names[:count]) <= before
    assert min(300, count * 0.08) <= len(before) <= min(300, count * 0.25)


@pytest.mark.parametrize("budget", [200, 1000, 3000])
def test_a_dataset_cut_down_to_the_budget_keeps_its_validation_share(budget):
    recipe = load_recipe().changed(training={"max_photos": budget})
    kept = Extractor(recipe, "cpu").token_photos(map(str, range(20_000)))
    assert len(validation_names(kept, 0.15)) == pytest.approx(min(300, 0.15 * budget), rel=0.35)
