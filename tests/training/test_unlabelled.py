"""Pixels that count neither way teach nothing."""

import numpy as np
from PIL import Image

from corpora import InProcess
from saliency_core import load_model
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training.samples import label_views
from saliency_core.training.token_head import train_heads
from saliency_flows.experiment import experiment
from saliency_flows.steps.experiment_settings import load_experiment
from services import TESTS, saliency
from support import copy_pairs
from trees import FIVE_LEAVES
from views import token_view


def test_a_leaf_is_judged_by_its_known_pixels_and_an_unknown_corner_is_no_negative():
    leaves = FIVE_LEAVES.leaves
    view = {"leaves": leaves, "parent": FIVE_LEAVES.parent, "rows": np.zeros((9, 1))}
    arrays = {f"{name}/{key}": x for name in ("photo", "corner") for key, x in view.items()}
    arrays |= {"columns": np.frombuffer(b"x", np.uint8), "corner/box": np.array([0, 0.3, 0, 0.3])}
    ignored = leaves == 0
    ignored.flat[np.flatnonzero(leaves == 4)[0]] = True
    (photo,) = dict(label_views(arrays, (leaves == 4) & ~ignored, ignored)).values()
    assert photo.shares.tolist() == [0, 0, 0, 0, 1]
    assert photo.areas.tolist() == [0, *FIVE_LEAVES.areas[1:4], FIVE_LEAVES.areas[4] - 1]


def test_the_head_does_not_learn_that_ignored_objects_are_background():
    random, samples = np.random.default_rng(0), []
    looks = random.integers(-99, 99, (2, 32), np.int8)
    for photo in range(24):
        cells = random.random((4, 4)) < 0.5
        hidden = cells & (random.random((4, 4)) < 0.8)
        target, known = (
            np.kron(x, np.full((8, 8), 255, np.uint8)) for x in (cells & ~hidden, ~hidden)
        )
        samples.append(token_view(photo, looks[cells * 1], target, known))
    recipe = load_recipe().changed(token_score={"width": 32, "depth": 0, "min_steps": 60})
    heads = train_heads(samples, recipe, "cpu", lambda _: None)
    under_ignored = np.concatenate([heads.unseen_logits(x)[x.labels().known == 0] for x in samples])
    assert (under_ignored > 0).mean() > 0.9


def test_a_trimap_trains_the_same_model_however_its_values_are_numbered(tmp_path, capsys):
    flowers = copy_pairs("flowers", 10, tmp_path / "flowers")
    pets = copy_pairs("flowers", 10, tmp_path / "pets")
    for path in (pets / "masks").iterdir():
        Image.open(path).point(lambda value: {255: 1, 0: 2}.get(value, 3)).save(path)
    # Below a third, an experiment would hold out more photos than `train` does.
    recipe, tiny = tmp_path / "tiny.toml", (TESTS / "tiny.toml").read_text()
    recipe.write_text(f"{tiny}\n[training]\nvalidation_share = 0.34\n")
    arguments = "--out", tmp_path / "model", "--recipe", recipe, "--no-compare", "--device=cpu"
    saliency("train", pets, *arguments, "--foreground=1", "--ignore=3")

    def run(setting):
        (tmp_path / "plan.toml").write_text(
            f'out = "out"\ntrain = {{ dataset = "{flowers}", recipe = "{recipe}"{setting} }}\n'
        )
        return experiment(load_experiment(tmp_path / "plan.toml"), cluster=InProcess(device="cpu"))

    ignoring = run(", ignore = [128]").model_id
    assert np.array_equal(
        load_model(tmp_path / "out/models" / ignoring).forest.number,
        load_model(tmp_path / "model").forest.number,
    )
    capsys.readouterr()
    assert run(', ignore = "128"').model_id == ignoring
    assert "Nothing has changed" in capsys.readouterr().err
    assert run("").model_id != ignoring
    assert "--ignore 128" in capsys.readouterr().err


def test_each_test_set_of_an_experiment_has_its_own_labels(tmp_path):
    copy_pairs("flowers", 2, tmp_path / "flowers")

    def tested(setting):
        (tmp_path / "plan.toml").write_text(
            'out = "out"\nmodel = "hs"\n[test]\na = "flowers"\n'
            f'b = {{ dataset = "flowers"{setting} }}'
        )
        summary = experiment(load_experiment(tmp_path / "plan.toml"), cluster=InProcess())
        return [each.partly_ignored for each in summary.evaluations]

    assert tested("") == [0, 0]
    assert tested(", ignore = 128") == [0, 2]
