"""What `train` tells at its end: where the model is, and whether to prefer it."""

import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

from saliency_core.inputs.pairs import Pair
from saliency_core.io import urls
from saliency_core.metrics.evidence import Evidence
from saliency_core.models.harf import Harf
from saliency_core.reports.escaping import aligned
from saliency_core.reports.score_rows import Row
from saliency_core.reports.training_page import PAGE
from saliency_flows.steps.held_out import HeldOut

SHOWN = ("max_f", "mae", "s_measure", "iou")
_FEWEST_GAPS = 4
_TELLING_GAP = 0.03
"""More masks can close only the gap between photos that a model has seen, and the others."""


class Rival(NamedTuple):
    """The model that a user would otherwise keep, on the same validation photos."""

    model: str
    """As `--model` takes it."""
    metrics: dict[str, float]
    evidence: Evidence

    @property
    def title(self) -> str:
        return "shipped model" if self.model == "default" else "starting model"


@dataclass
class TrainSummary:
    model_id: str
    folder: str
    photos: int
    """How many it learned from."""
    validation: list[Pair]
    """The photos that were held out: for good, or each in its turn."""
    metrics: dict[str, float]
    """The new model's figures on `validation`."""
    rival: Rival | None
    failures: list[tuple[str, str]]
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The 95% intervals of the figures that are shown."""
    cross_validation: list[Row] = field(default_factory=list, repr=False)
    """Each photo's scores while it was held out. Empty if there is a validation set."""
    findings: list[str] = field(default_factory=list)

    def describe(self) -> str:
        return "\n".join(
            [
                self.heading(),
                *aligned(self.table()),
                *self.sentences(),
                f"Held-out photos are shown in {urls.join(self.folder, PAGE)}",
                f"The model is in {self.folder}",
                self._advice(),
            ]
        )

    def heading(self) -> str:
        count = f"{len(self.validation):,}"
        judged = f"On {count} held out"
        if self.cross_validation:
            is_all = len(self.validation) == self.photos
            which = f"all {count}" if is_all else f"the {count} that the starting model never saw"
            judged = f"By cross-validation over {which}"
        return f"Trained {self.model_id} on {self.photos:,} photos. {judged}:"

    def table(self) -> list[list[str]]:
        rows = [["", *SHOWN], ["this model", *(f"{self.metrics[key]:.4f}" for key in SHOWN)]]
        if self.intervals:
            ends = (self.intervals[key] for key in SHOWN)
            rows.append(["95% interval", *(f"{low:.3f}-{high:.3f}" for low, high in ends)])
        if self.rival:
            rows.append([self.rival.title, *(f"{self.rival.metrics[key]:.4f}" for key in SHOWN)])
        return rows

    def sentences(self) -> list[str]:
        rival = self.rival
        return [*([rival.evidence.describe(f"the {rival.title}")] if rival else []), *self.findings]

    def _advice(self) -> str:
        ours = f"--model {shlex.quote(self.folder)}"
        theirs = f"--model {shlex.quote(self.rival.model if self.rival else 'default')}"
        settle = f"on photos that it has not seen: saliency test DATASET {ours} {theirs} --out DIR"
        if self.rival is None:
            return f"Before you prefer it, compare it {settle}"
        evidence, other = self.rival.evidence, f"the {self.rival.title}"
        if evidence.is_better:
            return f"Prefer it for photos like these: saliency predict IMAGES {ours} --out DIR"
        if evidence.is_worse:
            return f"Prefer {other}."
        if not evidence.is_enough:
            return f"These are too few photos to advise from. Compare the two {settle}"
        return f"Prefer {other}, unless this one does better {settle}"


def findings(model: Harf, held: HeldOut, is_cross_validated: bool) -> list[str]:
    """Say what adapting chose, and what cross-validation showed besides the figures."""
    found = []
    if way := model.trained_on.get("way"):
        found.append(_choice(way, is_given=bool(model.recipe.adaptation.share)))
    if is_cross_validated and held.false_alarms:
        clean, count = held.false_alarms.count(False), len(held.false_alarms)
        found.append(
            f"It marks nothing in {clean} of the {count} photos with empty masks. "
            "Even then, such a photo counts as 0 in iou and max_f."
        )
    if len(held.gaps) >= _FEWEST_GAPS:
        gap = sum(held.gaps) / len(held.gaps)
        verdict = "likely to help" if gap >= _TELLING_GAP else "unlikely to help much"
        found.append(
            f"More masks are {verdict}: a photo's IoU changes by {gap:+.3f} "
            "when the model has learned from it."
        )
    return found


def _choice(way: str, is_given: bool) -> str:
    kind, _, share = way.partition(" ")
    if kind != "share":
        return (
            "It chose a new head, as for a different subject, and kept only how the starting "
            "model places edges."
        )
    how = "As the recipe says, it" if is_given else "It chose to keep the starting model, and"
    return f"{how} went {float(share):.0%} of the way to what these masks teach."
