import sys

import lightgbm
import numpy as np
import pytest

from saliency_core.features.stacking import harf_nodes
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training import boosting
from saliency_core.training.checkpoint import NO_CHECKPOINT, Checkpoint
from saliency_core.training.samples import ViewLabels
from saliency_core.training.table import Table, TableMaker
from trees import FIVE_LEAVES
from views import view_of

SHARES = np.array([0, 0.25, 0.5, 0.8, 1])


def sample(number, counted=1):
    arrays = {
        "columns": np.frombuffer(b"node\nphoto", np.uint8),
        "photo/rows": np.column_stack([np.arange(9), np.full(9, number)]).astype(np.float32),
        "photo/parent": FIVE_LEAVES.parent,
    }
    return view_of(str(number), arrays, ViewLabels(FIVE_LEAVES.areas[:5] * counted, SHARES))


def draw_table(views, columns, recipe, budget):
    return TableMaker(recipe, columns).draw("rows", views, budget, lambda _: None)


def table(seed, count=4000):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 5)).astype(np.float32)
    labels = random.random(count) < np.where(rows[:, 2] > 0, 0.9, 0.2)
    return Table(rows, labels * 1.0, np.ones(count), np.zeros(count))


def recipe_of(loss, trees=400):
    settings = {"feature_share": 0.8, "tree_leaves": 3, "learning_rate": 0.2}
    return load_recipe().changed(regressor=settings | {"loss": loss, "trees": trees})


def boosted(loss, trees=400, on_progress=lambda _: None, checkpoint=NO_CHECKPOINT):
    return boosting.boost(table(0), table(1), recipe_of(loss, trees), on_progress, checkpoint)


def test_the_row_budget_holds_and_rows_keep_their_labels():
    drawn = draw_table([sample(n) for n in range(500)], ["node", "photo"], load_recipe(), 300)
    assert drawn.rows.shape == (300, 2 * 17)
    leaves = drawn.rows[:, 0].astype(int)
    assert (drawn.labels == SHARES[leaves]).all()
    assert (drawn.rows[:, ::2] == harf_nodes(FIVE_LEAVES.parent, 2, 8)[leaves]).all()
    assert np.ptp(drawn.rows[:, 1]) > 450


def test_rows_come_from_a_bounded_number_of_views_all_over_a_large_dataset():
    drawn = draw_table([sample(n) for n in range(9000)], ["photo"], load_recipe(), 150_000)
    photos = np.unique(drawn.rows)
    assert len(photos) == 3000
    assert np.histogram(photos, 3)[0] == pytest.approx([1000] * 3, rel=0.1)


@pytest.mark.parametrize("recipe", ["default", "harf1-paper"])
def test_leaves_that_are_ignored_give_no_rows(recipe):
    partly, wholly = sample(0, [0, 1, 0, 0, 1]), sample(1, 0)
    drawn = draw_table([partly, wholly], ["node"], load_recipe(recipe), 300)
    assert drawn.rows[:, 0].tolist() == [1, 4]


def test_on_macos_one_thread_grows_the_same_trees(monkeypatch):
    expected = boosted("cross-entropy", trees=5)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert boosting._parameters(load_recipe())["num_threads"] == 1
    assert np.array_equal(boosted("cross-entropy", trees=5).number, expected.number)


def test_the_papers_regressor_takes_majority_labels_of_pure_regions():
    drawn = draw_table([sample(0)], ["node"], load_recipe("harf1-paper"), 300)
    assert drawn.rows[:, 0].tolist() == [0, 1, 3, 4]
    assert drawn.labels.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(("loss", "factor"), [("cross-entropy", 1), ("exponential", 0.5)])
def test_each_loss_finds_its_known_minimum(loss, factor):
    # The log odds minimise cross-entropy, and half of them the exponential loss.
    rows = table(2).rows
    scores = boosted(loss, trees=30)(rows)
    assert scores[rows[:, 2] > 0].mean() == pytest.approx(factor * np.log(9), rel=0.12)
    assert scores[rows[:, 2] < 0].mean() == pytest.approx(factor * np.log(0.25), rel=0.12)


@pytest.mark.parametrize("loss", ["cross-entropy", "exponential"])
def test_the_forest_is_what_lightgbm_grows_up_to_its_best_tree(loss):
    def absolute_error(scores, data):
        return "mae", np.abs(1 / (1 + np.exp(-scores)) - data.get_label()).mean(), False

    training, held_out = (
        lightgbm.Dataset(x.rows, x.labels, weight=x.weights, init_score=x.starts)
        for x in (table(0), table(1))
    )
    parameters, is_adaboost = boosting._parameters(recipe_of(loss)), loss == "exponential"
    booster = lightgbm.train(
        parameters | ({"objective": boosting._exponential_gradients} if is_adaboost else {}),
        training,
        400,
        [held_out],
        feval=absolute_error if is_adaboost else None,
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    forest, rows = boosted(loss), table(2).rows
    assert len(forest.roots) == booster.best_iteration
    np.testing.assert_allclose(forest(rows), booster.predict(rows, raw_score=True), atol=1e-12)
    assert forest.fits(5)
    assert not forest.fits(2)


@pytest.mark.parametrize("loss", ["cross-entropy", "exponential"])
def test_boosting_in_rounds_goes_on_to_the_same_trees(loss, tmp_path, monkeypatch):
    rows = table(2).rows
    at_once = boosted(loss, 60)
    monkeypatch.setattr(boosting, "_CELLS_A_ROUND", 7.5 * 4000 * 5 * 0.8)
    whole, checkpoint, shares = boosted(loss, 60), Checkpoint(str(tmp_path)), []
    assert np.abs(whole(rows) - at_once(rows)).mean() < 0.1

    def stop(share):
        if share > 17 / 60:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        boosted(loss, 60, stop, checkpoint)
    resumed = boosted(loss, 60, shares.append, checkpoint)
    assert shares[0] == 15 / 60
    np.testing.assert_equal(vars(resumed), vars(whole))
