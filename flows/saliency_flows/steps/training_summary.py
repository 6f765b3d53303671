"""What `train` tells at its end: where the model is, and whether to prefer it."""

import shlex
from dataclasses import dataclass
from typing import NamedTuple

from saliency_core.inputs.pairs import Pair
from saliency_core.metrics.evidence import Evidence

_SHOWN = ("max_f", "mae", "s_measure", "iou")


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
    validation: list[Pair]
    metrics: dict[str, float]
    """The new model's figures on `validation`."""
    rival: Rival | None
    failures: list[tuple[str, str]]

    def describe(self) -> str:
        rows = {"this model": self.metrics}
        if self.rival:
            rows[self.rival.title] = self.rival.metrics
        return "\n".join(
            [
                f"Trained {self.model_id} on {self.photos:,} photos. "
                f"On {len(self.validation):,} held out:",
                f"{'':<14}" + "".join(f"{key:>11}" for key in _SHOWN),
                *(
                    f"{name:<14}" + "".join(f"{figures[key]:>11.4f}" for key in _SHOWN)
                    for name, figures in rows.items()
                ),
                *([self.rival.evidence.describe(f"the {self.rival.title}")] if self.rival else []),
                f"The model is in {self.folder}",
                self._advice(),
            ]
        )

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
        if not evidence.is_enough and evidence.max_f > evidence.rival_max_f:
            return f"It leads on these few. Before you prefer it, confirm that {settle}"
        return f"Prefer {other}, unless this one does better {settle}"
