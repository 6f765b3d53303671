"""The page that sums up an output folder. Its size and its cost in memory are bounded."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.io import files, urls
from saliency_core.io.ownership import blank_seal, sealed
from saliency_core.rendering.results import Locate, Row, read_results
from saliency_core.reports.pages import render_page
from saliency_core.reports.predict_gallery import Gallery

_MOST_CAUSES = 20
_EXAMPLES = 5
_TENTHS = [f"{start}–{start + 10}%" for start in range(0, 100, 10)]


@dataclass
class _Histogram:
    title: str
    edges: list[float]
    """Between the bins: one fewer than the labels."""
    labels: list[str]
    counts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.counts = np.zeros(len(self.labels), int)

    def add(self, values: pa.Array) -> None:
        bins = np.searchsorted(self.edges, values.drop_null().to_numpy(), side="right")
        self.counts += np.bincount(bins, minlength=len(self.labels))


@dataclass
class _Cause:
    count: int = 0
    examples: list[Row] = field(default_factory=list)


def write_predict_report(out: str, name: str, fingerprint: str, locate: Locate) -> None:
    seal = f"<!-- {blank_seal(fingerprint)} -->\n".encode()
    files.write_bytes(urls.join(out, name), sealed(predict_report(out, locate) + seal))


def predict_report(out: urls.Location, locate: Locate) -> bytes:
    """`report.html` for the rows in `results/`. `locate` finds the few inputs that it shows."""
    statuses: Counter[str] = Counter()
    models: Counter[str] = Counter()
    causes: dict[str, _Cause] = {}
    histograms = _histograms()
    gallery = Gallery()
    empty = on_border = 0
    for batch in read_results(out):
        statuses.update(batch["status"].to_pylist())
        failed = pc.equal(batch["status"], "failed")
        for row in batch.select(["path", "error"]).filter(failed).to_pylist():
            _count_failure(causes, row)
        done = batch.filter(pc.invert(failed))
        models.update(done["model"].to_pylist())
        empty += pc.equal(done["objects"], 0).true_count
        on_border += done["touches_border"].true_count
        for column in ("salient_share", "confidence", "objects"):
            histograms[column].add(done[column])
        histograms["pixels"].add(pc.multiply(done["width"], done["height"]))
        gallery.consider(done)
    values: dict[str, Any] = {
        "title": f"Predictions in {urls.basename(out)}",
        "statuses": statuses,
        "models": models.most_common(),
        "empty": empty,
        "on_border": on_border,
        "causes": sorted(causes.items(), key=lambda item: (-item[1].count, item[0])),
        "histograms": [histogram for histogram in histograms.values() if histogram.counts.any()],
    }
    return render_page("predict.html", **values, **gallery.pictures(locate)).encode()


def _histograms() -> dict[str, _Histogram]:
    tenths = [number / 10 for number in range(1, 10)]
    return {
        "salient_share": _Histogram("Share of the photo that is salient", tenths, _TENTHS),
        "confidence": _Histogram("Confidence", tenths, _TENTHS),
        "objects": _Histogram("Objects", [1, 2, 3, 4, 5], ["0", "1", "2", "3", "4", "5 or more"]),
        "pixels": _Histogram(
            "Megapixels",
            [1e5, 5e5, 2e6, 8e6, 25e6],
            ["under 0.1", "0.1–0.5", "0.5–2", "2–8", "8–25", "25 or more"],
        ),
    }


def _count_failure(causes: dict[str, _Cause], row: Row) -> None:
    # A picture's error starts with its cause. The storage's starts with the file's name.
    error = row["error"]
    name = "Cannot be read" if error.startswith("Cannot read ") else error.partition(":")[0]
    if name not in causes and len(causes) >= _MOST_CAUSES:
        name = "Other causes"
    cause = causes.setdefault(name, _Cause())
    cause.count += 1
    if len(cause.examples) < _EXAMPLES:
        cause.examples.append(row)
