"""Training views that are made up, and held in memory."""

import numpy as np

from saliency_core.training.samples import TrainingView, ViewLabels


class Held(dict):
    """Arrays by photo, read like a feature store."""

    def keys(self, name):
        return list(self[name])

    def read(self, name, keys):
        return {key: self[name][key] for key in keys}

    def digest(self, name):
        return name


def view_of(photo, arrays, labels):
    return TrainingView(Held({photo: arrays}), photo, photo, "photo", lambda: labels, "")


def token_view(photo, tokens, target, known=None):
    arrays = {
        "photo/tokens": tokens,
        "photo/token_scales": np.full(tokens.shape[2], 0.02),
        "photo/guide": np.zeros((*target.shape, 3), np.uint8),
    }
    return view_of(str(photo), arrays, ViewLabels(None, None, target, known))
