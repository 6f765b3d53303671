"""The folders that `evaluate` and `compare` write."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from saliency_core.errors import MissingFile, UsageError
from saliency_core.io import files, listing, urls
from saliency_core.io.batches import batched
from saliency_core.io.documents import read_document, write_document
from saliency_core.io.ownership import LISTED, inspect
from saliency_core.metrics.photo import CURVES
from saliency_core.metrics.totals import ADDED_FIGURES, FIGURES
from saliency_core.reports import evaluation_tables as tables
from saliency_core.reports.comparison import Comparison
from saliency_core.reports.curves import as_pdf, f_curves, pr_curves
from saliency_core.reports.escaping import csv_table
from saliency_core.reports.evaluation import Evaluation
from saliency_core.reports.evaluation_report import comparison_report, evaluation_report

METRICS = "metrics.json"
EVALUATION_FILES = (
    METRICS,
    "scores.parquet",
    "left_out.csv",
    "curves.csv",
    "resamples.csv",
    "pr_curve.svg",
    "f_curve.svg",
    "report.html",
)
TESTED = "tested.json"
"""In the state of a comparison that `test` wrote: its evaluations, the baseline's first."""
GROUPS_FILE = "groups.csv"
COMPARISON_FILES = ("table.md", "table.csv", "table.tex", "differences.csv", "report.html")

Content = str | bytes | Iterator[bytes]


class Folder:
    """A folder that may hold other files too. A hidden list says which are ours to replace."""

    def __init__(self, url: urls.Location, kind: str) -> None:
        self.url, self.kind = urls.absolute(url), kind
        self._list = urls.join(self.url, f".saliency-{kind}.json")
        self.state = urls.join(self.url, f".saliency-{kind}")
        """A folder for what a later run can use."""

    def check(self, names: Iterable[str]) -> list[str]:
        """Refuse to replace another's file of one of these names. Returns our earlier files."""
        found = files.stat(self.url)
        if found and not found.is_dir:
            raise UsageError(f"{urls.display(self.url)} is a file. --out needs a folder.")
        ours = (read_document(self._list) or {}).get("files", [])
        present = {found.name for found in listing.list_dir(self.url)}
        for name in filter(present.__contains__, names):
            file = inspect(urls.join(self.url, name), [LISTED] if name in ours else [])
            if file and not file.ours:
                raise UsageError(
                    f"{urls.display(urls.join(self.url, name))} is not from an earlier "
                    f"{self.kind} and would be replaced. Choose another --out."
                )
        return [name for name in ours if name in present]

    def write(self, contents: Mapping[str, Content]) -> None:
        """Replace the earlier files. The last one is there only when all the others are."""
        for name in reversed(self.check(contents)):
            files.remove(urls.join(self.url, name))
        write_document(self._list, files=list(contents))
        for name, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            if isinstance(data, bytes):
                files.write_bytes(urls.join(self.url, name), data)
            else:
                with files.open_write(urls.join(self.url, name)) as file:
                    file.writelines(data)


def write_evaluation(
    folder: Folder, evaluation: Evaluation, scores: IO[bytes], left_out: Iterable[tuple[str, str]]
) -> None:
    scores.seek(0)
    causes = batched(chain([("name", "cause")], left_out), 4096)
    folder.write(
        {
            **({GROUPS_FILE: tables.groups_csv(evaluation)} if evaluation.by else {}),
            "scores.parquet": iter(lambda: scores.read(1 << 20), b""),
            "left_out.csv": (csv_table(rows).encode() for rows in causes),
            "curves.csv": _columns_csv("threshold", evaluation.curves),
            "resamples.csv": _columns_csv("resample", evaluation.resampled),
            "pr_curve.svg": pr_curves([evaluation]),
            "f_curve.svg": f_curves([evaluation]),
            "report.html": evaluation_report([evaluation]),
            METRICS: evaluation.to_json() + "\n",
        }
    )


def evaluation_folder(location: urls.Location) -> str:
    url = urls.absolute(location)
    return urls.parent(url) if urls.basename(url) == METRICS else url


def evaluations_in(location: urls.Location) -> list[str]:
    """The folder of one evaluation, or those of the several that `test` or `evaluate` wrote."""
    folder = evaluation_folder(location)
    if files.exists(urls.join(folder, METRICS)) or not files.is_dir(folder):
        return [folder]
    tested = read_document(urls.join(Folder(folder, "comparison").state, TESTED)) or {}
    below = listing.walk(folder, lambda x: x.name.count("/") < 3 and "/." not in f"/{x.name}")
    found = [urls.parent(x.url) for x in below if urls.basename(x.url) == METRICS]
    last_test = [urls.join(folder, name) for name in tested.get("folders", ())]
    return last_test or found or [folder]


def read_scores(folder: str, columns: list[str], names: Sequence[str] = ()) -> pa.Table:
    """Some columns of an evaluation's `scores.parquet`, for all its photos or for some."""
    with files.open_read(url := urls.join(folder, "scores.parquet")) as file:
        try:
            table = pq.ParquetFile(file).read(columns, use_threads=False).select(columns)
        except (OSError, KeyError, ValueError):
            raise UsageError(f"{urls.display(url)} is damaged.") from None
    return table.filter(pc.is_in(table["name"], pa.array(names))) if names else table


def read_evaluation(location: urls.Location) -> Evaluation:
    """From its folder or its `metrics.json`. The example pictures are only in the report."""
    folder = evaluation_folder(location)
    if not files.exists(urls.join(folder, METRICS)):
        raise UsageError(
            f"There is no {METRICS} in {urls.display(folder)}. "
            "Give a folder that `saliency evaluate` or `saliency test` wrote."
        )
    try:
        stored = read_document(urls.join(folder, METRICS)) or {}
        keys = [key for key in FIGURES if key in stored or key not in ADDED_FIGURES]
        return Evaluation.model_validate(
            stored
            | {
                "figures": {key: stored[key] for key in keys},
                "curves": _read_columns(urls.join(folder, "curves.csv"), (*CURVES, "pooled_f")),
                "resampled": _read_columns(urls.join(folder, "resamples.csv"), keys),
            }
        )
    except (KeyError, TypeError, ValueError, csv.Error, MissingFile):
        raise UsageError(
            f"The evaluation in {urls.display(folder)} is damaged or incomplete. "
            "Run `saliency evaluate` again."
        ) from None


def write_comparison(folder: Folder, table: Comparison, figures: Mapping[str, bytes] = {}) -> None:
    """`figures` are PNGs of maps, by dataset."""
    curves: dict[str, Content] = {}
    for number, dataset in enumerate(table.datasets, 1):
        stem = dataset_stem(number, dataset)
        if dataset in figures:
            curves[f"maps-{stem}.png"] = figures[dataset]
        for kind, draw in (("pr", pr_curves), ("f", f_curves)):
            svg = draw(table.on(dataset), table.methods)
            curves |= {f"{kind}_curves-{stem}.svg": svg, f"{kind}_curves-{stem}.pdf": as_pdf(svg)}
    folder.write(
        curves
        | {
            "table.md": tables.as_markdown(table),
            "table.csv": tables.as_csv(table),
            "table.tex": tables.as_latex(table),
            "differences.csv": tables.differences_csv(table),
            "report.html": comparison_report(table, figures),
        }
    )


def dataset_stem(number: int, dataset: str) -> str:
    return f"{number}-" + re.sub(r"\W+", "-", dataset)[:40].strip("-")


def _columns_csv(index: str, columns: Mapping[str, list[float]]) -> str:
    rows = enumerate(zip(*columns.values(), strict=True))
    return csv_table([[index, *columns], *([number, *row] for number, row in rows)])


def _read_columns(url: str, keys: Iterable[str]) -> dict[str, list[str]]:
    rows = list(csv.DictReader(files.read_bytes(url).decode("utf-8-sig").splitlines()))
    return {key: [row[key] for row in rows] for key in keys}
