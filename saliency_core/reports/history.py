"""An experiment's table of its runs, and the part of its reports that plots them."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from saliency_core.errors import UsageError
from saliency_core.io import files, urls
from saliency_core.io.ownership import SEALED, blank_seal, inspect, sealed
from saliency_core.io.parts import from_parquet, to_parquet
from saliency_core.metrics.totals import FIGURES
from saliency_core.reports.curves import COLOURS, Axis, svg_uri
from saliency_core.reports.escaping import one_line
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.growth import Growth, Photos
from saliency_core.reports.pages import render_page

Row = dict[str, Any]

_MARK = b"saliency_history"
_PLOTTED_RUNS, _LISTED_RUNS = 365, 20
_SECTION = re.compile(rb'<section id="history">.*?</section>\s*', re.DOTALL)
_OF_NEW_PHOTOS = {
    "no_subject_share": "Share with no subject",
    "confidence": "Mean confidence",
    "failed_share": "Share that failed",
}
SCHEMA = pa.schema(
    [
        ("run", pa.int64()),
        ("time", pa.timestamp("s", "UTC")),
        *((name, pa.string()) for name in ("model", "fault", "dataset", "verdict")),
        *((name, pa.bool_()) for name in ("trained", "promoted")),
        *((name, pa.int64()) for name in ("dataset_pairs", "validation_photos")),
        *((name, pa.float64()) for name in ("validation_max_f", "incumbent_max_f")),
        *((name, pa.float64()) for name in ("gain_low", "gain_high")),
        *((name, pa.string()) for name in ("test_set", "test_digest")),
        ("test_photos", pa.int64()),
        *((key + end, pa.float64()) for key in FIGURES for end in ("", "_low", "_high")),
        *((name, pa.string()) for name in ("corpus", "corpus_model")),
        *(
            (f"{group}_{key}", pa.float64() if value is None else pa.int64())
            for group in Growth._fields
            for key, value in Photos().figures().items()
        ),
    ],
    metadata={_MARK: b"1"},
)


def figure_columns(evaluation: Evaluation) -> Row:
    row: Row = {
        "model": evaluation.method,
        "test_set": evaluation.dataset,
        "test_digest": evaluation.masks_digest,
        "test_photos": evaluation.images,
    }
    for key, (low, high) in evaluation.intervals.items():
        row |= {key: evaluation.figures[key], f"{key}_low": low, f"{key}_high": high}
    return row


def growth_columns(growth: Growth) -> Row:
    groups = growth._asdict().items()
    return {f"{group}_{key}": x for group, each in groups for key, x in each.figures().items()}


class History:
    """`history.parquet`. Raises UsageError if a file of that name is not one."""

    def __init__(self, out: str) -> None:
        self._out, self._url = out, urls.join(out, "history.parquet")
        self._table = SCHEMA.empty_table()
        if files.exists(self._url):
            self._table = self._read()

    @property
    def next_run(self) -> int:
        return max(self._table["run"].to_pylist(), default=0) + 1

    def put(self, number: int, rows: Sequence[Row]) -> None:
        """Store the rows of a run, in place of any that an earlier attempt stored."""
        now = {"run": number, "time": datetime.now(UTC).replace(microsecond=0)}
        storable = [
            {k: one_line(x) if isinstance(x, str) else x for k, x in r.items()} for r in rows
        ]
        added = pa.Table.from_pylist([row | now for row in storable], SCHEMA)
        earlier = self._table.filter(pc.not_equal(self._table["run"], number))
        self._table = pa.concat_tables([earlier, added], promote_options="permissive")
        files.write_bytes(self._url, to_parquet(self._table))

    def blank_page(self) -> bytes:
        """A report to show the history in, for an experiment that tests nothing."""
        title = f"Experiment {urls.basename(self._out)}"
        return render_page("base.html", title=title).encode(errors="replace")

    def show_in(self, report: str) -> None:
        """Put the history into a finished page, whose pictures could not be made again cheaply."""
        seal = inspect(report, [SEALED])
        page = _SECTION.sub(b"", files.read_bytes(report))
        # After the page's own summary: before the first heading that is in no section.
        places = (found.start() for found in re.finditer(b"<h2|</main>", page))
        at = next(
            x for x in places if page.count(b"<section", 0, x) == page.count(b"</section", 0, x)
        )
        page = page[:at] + self._section().encode() + page[at:]
        if seal and seal.content:  # so that `predict` still finds its report whole
            page = page[: page.rindex(b"<!-- ")]
            page = sealed(page + f"<!-- {blank_seal(seal.content)} -->\n".encode())
        files.write_bytes(report, page)

    def _read(self) -> pa.Table:
        data = files.read_bytes(self._url)
        try:
            if _MARK in ((table := from_parquet(data)).schema.metadata or {}):
                return table
        except (OSError, ValueError):
            pass
        raise UsageError(
            f"{urls.display(self._url)} is damaged, or is no experiment's history. Move it away."
        )

    def _section(self) -> str:
        rows = self._table.to_pylist()
        last = rows[-1]["run"]
        rows = [row for row in rows if row["run"] > last - _PLOTTED_RUNS]
        sets = dict.fromkeys(row["test_set"] for row in rows if row["test_set"])
        tests = {name: [row for row in rows if row["test_set"] == name] for name in sets}
        runs = list({row["run"]: row for row in rows}.values())
        charts = [_chart(FIGURES[key], key, tests) for key in ("max_f", "mae")]
        if not tests:
            charts.append(_chart("max F", "validation_max_f", {"validation photos": runs}))
        charts += [
            _chart(title, f"new_{key}", {"each run's new photos": runs})
            for key, title in _OF_NEW_PHOTOS.items()
        ]
        return render_page(
            "history.html",
            latest=rows[-1],
            rows=[row for row in reversed(rows) if row["run"] > last - _LISTED_RUNS],
            charts=[chart for chart in charts if chart],
        )


def _chart(title: str, column: str, series: dict[str, list[Row]]) -> dict[str, str] | None:
    """A column against the run's number, with its interval if it has one."""
    lines: dict[str, list[tuple[Any, ...]]] = {
        name: [
            (row["run"], *(row.get(column + end, row[column]) for end in ("", "_low", "_high")))
            for row in rows
            if row[column] is not None
        ]
        for name, rows in series.items()
    }
    if not (points := [point for line in lines.values() for point in line]):
        return None
    runs, heights = [point[0] for point in points], [x for point in points for x in point[1:]]
    across = Axis("Run", _ticks(min(runs), max(runs), 1))
    up = Axis(title, _ticks(min(heights), max(heights), 0.005))
    svg = render_page("history.svg", lines=lines, across=across, up=up, colours=COLOURS)
    return {"title": title, "uri": svg_uri(svg)}


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    steps = (digit * 10.0**power for power in range(-3, 9) for digit in (1, 2, 5))
    step = next(step for step in steps if step >= max(least_step, (high - low) / 6))
    first, last = math.floor(low / step), math.ceil(high / step)
    first -= first == last and first > 1  # a lone value needs a range around it
    return [number * step for number in range(first, max(last, first + 1) + 1)]
