"""Predicting photos in this process, each with a model that did not learn from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from saliency_core.inputs.content import read_photos
from saliency_core.inputs.masks import Mask, decode_labelled
from saliency_core.inputs.members import read_picture
from saliency_core.inputs.pairs import Pair, with_companions
from saliency_core.metrics.totals import Totals
from saliency_core.models.harf import Harf
from saliency_core.models.selection import name_rank
from saliency_core.rendering.subject import binarise
from saliency_core.reports.score_rows import Row, named_scores, score_row
from saliency_core.reports.training_page import Example
from saliency_core.training.fitting import Fitted
from saliency_flows.progress import progress

_MOST_GAPS = 8


@dataclass
class HeldOut:
    """What the photos showed."""

    rows: list[Row] = field(default_factory=list)
    old_rows: list[Row] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    false_alarms: list[bool] = field(default_factory=list)
    """For each photo with an empty mask, whether anything was marked."""
    gaps: list[float] = field(default_factory=list)
    """For some photos, the IoU that the final model gains by having learned from them."""

    def totals(self) -> Totals:
        return Totals.of(map(named_scores, self.rows))

    def old_totals(self) -> Totals:
        return Totals.of(map(named_scores, self.old_rows))


def read_pair(pair: Pair) -> tuple[np.ndarray, Mask]:
    (photo,) = read_photos([pair.image])
    return photo.decode().pixels, decode_labelled(read_picture(pair.mask.url), pair.labels)


def predict_held_out(
    pairs: Sequence[Pair], fitted: Fitted, old: Harf | None, device: str
) -> HeldOut:
    """Predict each photo as `predict` would, with its fold's model or else the final one."""
    held, on_device = HeldOut(), dict[str, Harf]()

    def predict(model: Harf, pair: Pair, pixels: np.ndarray) -> np.ndarray:
        if model.id not in on_device:
            on_device[model.id] = replace(model, device=device)
        model, companion = on_device[model.id], None
        if model.companion:
            (paired,) = with_companions([pair], model.companion)
            companion = next(read_photos([paired.image])).companion
        prepared = model.prepare(pixels, companion)
        found = model.finish(pixels, prepared.for_finish, *model.deep([prepared.for_device]))
        return cv2.convertScaleAbs(found.map, alpha=255)

    with progress("Predicting held-out photos", len(pairs), "photos") as show:
        for done, pair in enumerate(sorted(pairs, key=lambda x: name_rank(x.name)), 1):
            pixels, mask = read_pair(pair)
            new = predict(fitted.without.get(pair.name, fitted.model), pair, pixels)
            held.rows.append(row := score_row(pair.name, new, mask))
            marked = {"New": (binarise(new), row["iou"])}
            if old:
                before = predict(old, pair, pixels)
                held.old_rows.append(old_row := score_row(pair.name, before, mask))
                marked = {"Old": (binarise(before), old_row["iou"])} | marked
            held.examples.append(Example.of(pair.name, pixels, marked, mask))
            if not mask.foreground.any():
                known = True if mask.ignored is None else ~mask.ignored
                held.false_alarms.append(bool(binarise(new).any(where=known)))
            elif pair.name in fitted.without and len(held.gaps) < _MOST_GAPS:
                seen = score_row(pair.name, predict(fitted.model, pair, pixels), mask)
                held.gaps.append(seen["iou"] - row["iou"])
            show(done)
    return held
