"""Choosing closer looks, and merging their scores."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saliency_core.features.looks import closer_looks, look_inputs, pixels_of
from saliency_core.features.messages import Look
from saliency_core.models.merging import agreement, iou, merged
from saliency_core.recipes.recipe import LookSettings

BOTH = LookSettings(second_below=0.5, tiles=True)
SMALL, LARGE = (300, 400), (1200, 1600)


def disc(x, y, radius, side=200):
    """Logits, for a centre and a radius that are shares of the side."""
    ys, xs = (np.mgrid[:side, :side] + 0.5) / side
    return ((radius - np.hypot(xs - x, ys - y)) * 400).clip(-8, 8).astype(np.float32)


def seen(truth, look):
    """What a faultless network would score."""
    return Look(
        look.box,
        look.is_tile,
        score=cv2.resize(truth[pixels_of(look.box, truth.shape)], (160, 160)),
    )


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0.02, 0.2))
def test_a_second_look_holds_all_of_a_small_subject(x, y, radius):
    score = disc(x, y, radius)
    (look,) = closer_looks(score, SMALL, 280, BOTH)
    assert (score[pixels_of(look.box, score.shape)] > 0).sum() == (score > 0).sum()
    top, bottom, left, right = look.box
    assert 0 <= top < bottom <= 1
    assert 0 <= left < right <= 1


def test_a_large_subject_gets_only_tiles_and_only_where_the_photo_has_the_pixels():
    score = disc(0.5, 0.5, 0.4)
    assert closer_looks(score, SMALL, 280, BOTH) == []
    tiles, covered = closer_looks(score, LARGE, 280, BOTH), np.zeros(score.shape, bool)
    for tile in tiles:
        covered[pixels_of(tile.box, score.shape)] = True
    assert [tile.is_tile for tile in tiles] == [True] * 4
    assert covered[score > 0].all()


@pytest.mark.parametrize("logit", [-9, np.nan])
def test_nothing_is_not_looked_at_again(logit):
    assert closer_looks(np.full((200, 200), logit, np.float16), LARGE, 280, BOTH) == []


def test_a_mirrored_look_shows_the_network_its_box_mirrored():
    source = np.zeros((100, 100, 3), np.uint8)
    source[:, 50:75] = 255
    for picture in look_inputs(source, Look((0, 1, 0.5, 1), mirrored=True), 56):
        assert (picture[:, 0].max(), picture[:, -1].min()) == (0, 255)


@pytest.mark.parametrize("settings", [LookSettings(second_below=1), LookSettings(tiles=True)])
def test_closer_looks_move_the_outline_to_where_it_is(settings):
    truth, first = disc(0.4, 0.6, 0.2, 800), disc(0.408, 0.6, 0.205)
    looks = [seen(truth, look) for look in closer_looks(first, LARGE, 280, settings)]
    maps = (merged(first, x, truth.shape, settings.second_weight) for x in ([], looks))
    before, after = (1 - iou(found > 0, truth > 0) for found in maps)
    assert after < before / 2


@pytest.mark.parametrize("weight", [0.25, 0.8])
def test_the_second_look_has_its_share_of_the_score_in_its_box_and_none_outside(weight):
    first = disc(0.5, 0.5, 0.1)
    (look,) = closer_looks(first, LARGE, 280, LookSettings(second_below=1))
    found = merged(first, [seen(np.zeros_like(first), look)], first.shape, weight)
    middle = len(first) // 2
    assert found[middle, middle] == pytest.approx((1 - weight) * first[middle, middle])
    assert found[0, 0] == first[0, 0]


def test_a_tile_neither_adds_a_far_object_nor_removes_the_subject():
    first = disc(0.5, 0.5, 0.3)
    tiles = closer_looks(first, LARGE, 280, LookSettings(tiles=True))
    for wrong in (np.maximum(first, disc(0.18, 0.18, 0.03)), np.full_like(first, -8)):
        found = merged(first, [seen(wrong, tile) for tile in tiles], first.shape, 0.6)
        assert iou(found > 0, first > 0) > 0.995
        assert found[36, 36] < 0


def test_looks_agree_as_far_as_their_subjects_overlap():
    first = disc(0.5, 0.5, 0.2)
    (look,) = closer_looks(first, SMALL, 280, BOTH)
    assert agreement(first, []) == 1
    assert agreement(first, [seen(first, look)]) > 0.98
    assert agreement(first, [seen(disc(0.5, 0.5, 0.1), look)]) == pytest.approx(0.25, abs=0.01)
