import sys

import numpy as np
import pytest

from saliency_core.features.stacking import harf_nodes
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training.boosting import Table, boost, draw_table, to_forest
from saliency_core.training.samples import TrainingView
from trees import FIVE_LEAVES

SHARES = np.array([0, 0.25, 0.5, 0.8, 1])


def sample(number):
    columns = {"node": np.arange(9, dtype=np.float32), "photo": np.full(9, number, np.float32)}
    tree = FIVE_LEAVES
    return TrainingView(
        str(number), tree.leaves, tree.parent, columns, tree.areas[:5], SHARES, None
    )


def table(seed, count=4000):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 5)).astype(np.float32)
    labels = random.random(count) < np.where(rows[:, 2] > 0, 0.9, 0.2)
    return Table(rows, labels * 1.0, np.ones(count), np.zeros(count))


def boosted(loss, trees=400):
    settings = {"feature_share": 1, "tree_leaves": 3, "learning_rate": 0.2}
    settings |= {"loss": loss, "trees": trees}
    return boost(table(0), table(1), load_recipe().changed(regressor=settings), lambda _: None)


def test_the_row_budget_holds_and_rows_keep_their_labels():
    drawn = draw_table([sample(n) for n in range(500)], ["node", "photo"], load_recipe(), 300)
    assert drawn.rows.shape == (300, 2 * 17)
    leaves = drawn.rows[:, 0].astype(int)
    assert (drawn.labels == SHARES[leaves]).all()
    assert (drawn.rows[:, ::2] == harf_nodes(FIVE_LEAVES.parent, 2, 8)[leaves]).all()
    assert np.ptp(drawn.rows[:, 1]) > 450


@pytest.mark.parametrize("recipe", ["default", "harf1-paper"])
def test_leaves_that_are_ignored_give_no_rows(recipe):
    partly, wholly = sample(0), sample(1)
    partly.areas, wholly.areas = partly.areas * [0, 1, 0, 0, 1], wholly.areas * 0
    drawn = draw_table([partly, wholly], ["node"], load_recipe(recipe), 300)
    assert drawn.rows[:, 0].tolist() == [1, 4]


def test_on_macos_one_thread_grows_the_same_trees(monkeypatch):
    expected = to_forest(boosted("cross-entropy", trees=5))
    monkeypatch.setattr(sys, "platform", "darwin")
    booster = boosted("cross-entropy", trees=5)
    assert booster.params["num_threads"] == 1
    assert np.array_equal(to_forest(booster).number, expected.number)


def test_the_papers_regressor_takes_majority_labels_of_pure_regions():
    drawn = draw_table([sample(0)], ["node"], load_recipe("harf1-paper"), 300)
    assert drawn.rows[:, 0].tolist() == [0, 1, 3, 4]
    assert drawn.labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("loss", "factor"), [("cross-entropy", 1), ("exponential", 0.5)])
def test_each_loss_finds_its_known_minimum(loss, factor):
    # The log odds minimise cross-entropy, and half of them the exponential loss.
    rows = table(2).rows
    scores = to_forest(boosted(loss, trees=25))(rows)
    assert scores[rows[:, 2] > 0].mean() == pytest.approx(factor * np.log(9), rel=0.12)
    assert scores[rows[:, 2] < 0].mean() == pytest.approx(factor * np.log(0.25), rel=0.12)


def test_adaboost_stops_on_the_error_of_its_sigmoid():
    booster, held_out = boosted("exponential"), table(1)
    saliency = 1 / (1 + np.exp(-to_forest(booster)(held_out.rows)))
    error = np.abs(saliency - held_out.labels).mean()
    assert booster.best_score["valid_0"] == pytest.approx({"mae": error})


def test_the_forest_is_lightgbms_up_to_the_best_round():
    booster, rows = boosted("cross-entropy"), table(2).rows
    forest = to_forest(booster)
    assert len(forest.roots) == booster.best_iteration < 100
    np.testing.assert_allclose(forest(rows), booster.predict(rows, raw_score=True), atol=1e-12)
    assert forest.fits(5)
    assert not forest.fits(2)
