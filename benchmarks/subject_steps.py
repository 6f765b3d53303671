"""What each step adds to the IoU of a new head: closer looks, the tree, a regressor, contrasts.

python benchmarks/subject_steps.py SUBJECT [MODEL]

SUBJECT has the datasets `train` and `test`. The regressors learn from each training photo's score
by a head that did not see it, as they do in training from nothing.
"""

import sys
from dataclasses import replace

import numpy as np
from new_heads import NewHeads, ignore, iou_of, train_and_test

from saliency_core.models import merging
from saliency_core.models.rows import chosen_columns
from saliency_core.models.selection import fold_numbers
from saliency_core.training.adapting import FOLDS
from saliency_core.training.boosting import boost
from saliency_core.training.fitting import draw_tables, split
from saliency_core.training.table import TableMaker
from saliency_flows.steps.held_out import read_pair


def looked_at(model, pair):
    """The arguments of `finish`, and the mask."""
    pixels, mask = read_pair(pair)
    prepared = model.prepare(pixels)
    return pixels, prepared.for_finish, *model.deep([prepared.for_device]), mask


def unseen_scores(heads, pairs):
    fold_of, scores = fold_numbers((pair.name for pair in pairs), FOLDS), {}
    for fold in range(FOLDS):
        model = heads.trained_on(pair for pair in pairs if fold_of[pair.name] != fold)
        for pair in (pair for pair in pairs if fold_of[pair.name] == fold):
            _, segmented, deep, _ = looked_at(model, pair)
            shape, weight = segmented.tree.leaves.shape, model.recipe.looks.second_weight
            scores[pair.name] = merging.merged(deep.score, deep.looks, shape, weight)
    return scores


def main(subject, start="fast"):
    pairs, tests = train_and_test(subject)
    heads = NewHeads(pairs, start)
    model, scores = heads.trained_on(pairs), unseen_scores(heads, pairs)
    tests = [looked_at(model, pair) for pair in tests]

    def show(title, model, looks=True):
        ious = [
            iou_of(model.finish(pixels, tree, deep if looks else replace(deep, looks=())), mask)
            for pixels, tree, deep, mask in tests
        ]
        print(f"{title:<44}{np.mean(ious):.3f}", flush=True)

    def with_regressor(*leave_out):
        columns = chosen_columns(model.columns, leave_out)
        maker = TableMaker(model.recipe, columns, lambda view: scores[view.photo])
        photos = [view for view in heads.views if view.view == "photo" and view.photo in scores]
        forest = boost(*draw_tables(maker, *split(photos, model.recipe)), model.recipe, ignore)
        return replace(model, columns=columns, forest=forest)

    alone = replace(model, recipe=model.recipe.changed(refinement={"detail": 1}))
    show("The head's first look", alone, looks=False)
    show("and closer looks", alone)
    show("and the tree's leaves, as `train` has it", model)
    show("and a new regressor, without contrasts", with_regressor("local/*", "border/*"))
    show("and the contrasts", with_regressor())


if __name__ == "__main__":
    main(*sys.argv[1:])
