"""One method's result on one dataset."""

import json
from itertools import islice
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from saliency_core.inputs.masks import READINGS, TRIMAP_ADVICE
from saliency_core.io.documents import FORMAT_VERSION
from saliency_core.metrics.levels import LEVELS
from saliency_core.metrics.totals import Totals, interval
from saliency_core.reports.escaping import aligned, one_line

NO_VALUE = "(none)"
"""The group of the photos that have no value for `--by`."""
GROUP_FIGURES = ("s_measure", "max_f", "mae", "iou")
_PRINTED_GROUPS = 20


class Group(BaseModel):
    images: int
    figures: dict[str, float]
    intervals: dict[str, tuple[float, float]] = {}

    @classmethod
    def of(cls, totals: Totals) -> Self:
        intervals = {key: interval(values) for key, values in totals.resampled().items()}
        return cls(images=totals.count(), figures=totals.figures(), intervals=intervals)


class Example(NamedTuple):
    name: str
    scores: dict[str, float]
    pictures: dict[str, str]
    """Data URIs, by what they show."""

    @classmethod
    def of(cls, row: dict[str, Any]) -> Self:
        scores = {key: row[key] for key in ("s_measure", "max_f", "mae")}
        return cls(one_line(row["name"]), scores, row["pictures"])


class Evaluation(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    method: str
    dataset: str
    images: int
    """How many photos were scored."""
    figures: dict[str, float]
    model: str | None = None
    """The id of the model, if `test` ran one."""
    seconds: float | None = None
    """What that model took for the median photo, on one worker."""
    missing: int = 0
    failed: int = 0
    resized: int = 0
    maps_without_mask: int = 0
    empty_masks: int = 0
    partly_ignored: int = 0
    """Masks in which `--ignore` left pixels out."""
    trimaps: int = 0
    grey_masks: int = 0
    """Masks with grey areas, which the two readings take differently."""
    greys_read_as: Literal["threshold", "labels"] | None = None
    false_alarm: float | None = None
    groups: dict[str, Group] = {}
    by: str | None = None
    by_value: dict[str, Group] = {}
    """The photos by their value in that column, from the lowest S-measure on."""
    resamples: int
    """Those that drew no photo, as happens in a tiny dataset, are not among them."""
    names_digest: str
    masks_digest: str
    curves: dict[str, list[float]]
    resampled: dict[str, list[float]]
    worst: list[Example] = []
    best: list[Example] = []

    @field_validator("method", "dataset", mode="before")
    @classmethod
    def _printable(cls, name: object) -> str:
        return one_line(str(name))

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if any(len(curve) != LEVELS for curve in self.curves.values()):
            raise ValueError("a curve lacks thresholds")
        if any(len(values) != self.resamples for values in self.resampled.values()):
            raise ValueError("a figure lacks resamples")
        return self

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return {key: interval(np.array(self.resampled[key])) for key in self.figures}

    def to_json(self) -> str:
        """What `metrics.json` holds, with the figures at the top level."""
        head = {"format_version": FORMAT_VERSION, "method": self.method, "dataset": self.dataset}
        rest: dict[str, Any] = self.model_dump(
            exclude={"figures", "curves", "resampled", "worst", "best"}
        )
        for group in rest["groups"].values():
            del group["intervals"]
        figures = {"images": self.images, **self.figures, "intervals": self.intervals}
        return json.dumps(head | figures | rest, indent=2)

    def describe(self) -> str:
        """The figures as plain text."""
        lines = [
            f"{self.method} on {self.dataset}, photos: {self.images:,}",
            f"{'':25}95% interval",
        ]
        lines += [
            f"{key:<14} {self.figures[key]:8.4f}  {low:.4f} to {high:.4f}"
            for key, (low, high) in self.intervals.items()
        ]
        return "\n".join(lines + ["", self.describe_groups()] * bool(self.by))

    def describe_groups(self) -> str:
        """The worst groups of `by`, with 95% intervals."""
        rows = [[one_line(self.by or ""), "photos", *GROUP_FIGURES]]
        for value, group in islice(self.by_value.items(), _PRINTED_GROUPS):
            cells = (
                "{:.3f} ({:.3f} to {:.3f})".format(group.figures[key], *group.intervals[key])
                for key in GROUP_FIGURES
            )
            rows.append([value, f"{group.images:,}", *cells])
        rest = len(self.by_value) - _PRINTED_GROUPS
        return "\n".join(aligned(rows) + [f"and {rest:,} better groups"] * (rest > 0))

    def notes(self) -> list[str]:
        """What a reader has to know before quoting the figures."""
        made_from = "photo" if self.model else "map"
        counts = {
            f"Masks with no {made_from}, left out": self.missing,
            "Pairs that could not be read, left out": self.failed,
            "Maps resized to their masks": self.resized,
            f"{made_from.title()}s with no mask, not scored": self.maps_without_mask,
            "Masks with ignored pixels, which count in no figure": self.partly_ignored,
        }
        notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
        if self.greys_read_as:
            notes.append(
                f"Masks with grey areas: {self.grey_masks:,}. {READINGS[self.greys_read_as]}"
            )
        if self.trimaps:
            notes.append(f"Trimaps: {self.trimaps:,}. {TRIMAP_ADVICE}")
        if self.empty_masks:
            notes.append(
                f"Empty masks, which score 0 in F and IoU: {self.empty_masks:,}. "
                f"The mean of their maps (false alarm) is {self.false_alarm:.4f}."
            )
        return notes
