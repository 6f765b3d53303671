"""Trains new heads on chosen photos of one subject, for benchmarks that need many of them."""

import tempfile

import cv2
from in_process import InProcess

from saliency_core.inputs.pairs import find_pairs
from saliency_core.metrics.photo import score_photo
from saliency_core.training.checkpoint import NO_CHECKPOINT
from saliency_core.training.ways import NEW_HEAD, Ways
from saliency_core.training.zooms import make_zooms
from saliency_flows.steps.held_out import read_pair
from saliency_flows.steps.training_recipe import as_saved, recipe_for, starting_model
from saliency_flows.steps.training_set import TrainingSet


def ignore(*_):
    """Takes progress, and shows none."""


def train_and_test(subject):
    """The pairs of a subject's two datasets, with names that differ between them."""
    training, tests = (find_pairs(f"{subject}/{part}").pairs for part in ("train", "test"))
    return training, [pair._replace(name=f"test/{pair.name}") for pair in tests]


class NewHeads:
    """Features and zooms are made once, for all the pairs."""

    def __init__(self, pairs, model):
        start, self._store = starting_model(model), tempfile.TemporaryDirectory()
        recipe, chosen = (
            as_saved(recipe_for("default", start)),
            TrainingSet({"training": pairs}, []),
        )
        features = chosen.extract(self._store.name, recipe, InProcess(device="cpu")).features
        self.views, stored = chosen.samples("training", features), chosen.by_stored_name()
        zooms = make_zooms([*stored], lambda x: read_pair(stored[x]), recipe, "cpu", ignore)
        self._ways = Ways(start, recipe, "cpu", zooms)

    def trained_on(self, pairs):
        names = {pair.name for pair in pairs}
        views = [view for view in self.views if view.photo in names]
        return self._ways.learn([NEW_HEAD], views, False, ignore, NO_CHECKPOINT)[NEW_HEAD]


def iou_of(prediction, mask):
    saliency = cv2.convertScaleAbs(prediction.map, alpha=255)
    return score_photo(saliency, mask.foreground, mask.ignored).scores["iou"]
