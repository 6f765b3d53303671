import csv
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saliency_core.errors import UsageError
from saliency_core.reports.comparison import Comparison
from saliency_core.reports.curves import HEIGHT, WIDTH, pr_curves
from saliency_core.reports.escaping import csv_table, latex, markdown
from saliency_core.reports.evaluation_files import read_evaluation
from saliency_flows.compare import compare
from scoring import evaluated, save, write_pairs
from services import saliency
from support import copy_pairs

NAMES = [str(number) for number in range(40)]
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two methods on `big`, one that lacks a map there, and one method on `small`."""
    root = tmp_path_factory.mktemp("runs")
    for method, noise in (("rough", 170), ("fine", 166), ("partial", 20)):
        maps, masks = write_pairs(root / "big", NAMES, maps=method, noise=noise)
        if method == "partial":
            (maps / "7.png").unlink()
        evaluated(maps, masks, root / method, allow_missing=True)
    evaluated(*write_pairs(root / "small", maps="fine"), root / "fine-small")
    return root


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_tables_bold_the_best_dash_the_absent_and_flag_the_unequal(runs, tmp_path):
    given = [runs / name for name in ("rough", "fine", "partial", "fine-small/metrics.json")]
    done = saliency("compare", *given, "--out", tmp_path, "--metrics", "s_measure, mae")
    assert "vs rough" in done.stdout
    assert "† partial on big was scored on a different set of photos (39)" in done.stdout
    rough, fine, partial, small = (
        [f"{read_evaluation(folder).figures[key]:.3f}" for key in ("s_measure", "mae")]
        for folder in given
    )
    assert (tmp_path / "table.md").read_text().splitlines()[2:5] == [
        "| rough | {} | {} | - | - |".format(*rough),
        "| fine | **{}** | **{}** | {} | {} |".format(*fine, *small),
        "| partial | {}† | {}† | - | - |".format(*partial),
    ]
    tex = (tmp_path / "table.tex").read_text()
    assert rf"fine & \textbf{{{fine[0]}}} & \textbf{{{fine[1]}}} & {small[0]} & " in tex
    assert rf"partial & {partial[0]}\dag{{}} & {partial[1]}\dag{{}} & -- & -- \\" in tex
    table = rows(tmp_path / "table.csv")
    assert float(table[0]["big mae"]) == pytest.approx(float(rough[1]), abs=5e-4)
    assert table[0]["small mae"] == "-"
    assert [bool(row["note"]) for row in table] == [False, False, True]
    assert {row["method"] for row in rows(tmp_path / "differences.csv")} == {"fine"}
    curves = ElementTree.parse(tmp_path / "pr_curves-1-big.svg")
    assert len({line.get("points") for line in curves.iter(f"{SVG}polyline")}) == 3


def test_pairing_shows_a_gain_that_the_separate_intervals_hide(runs, tmp_path):
    compare([runs / "fine", runs / "rough"], tmp_path, baseline="rough")
    found = {row["metric"]: row for row in rows(tmp_path / "differences.csv")}
    fine, rough = (
        read_evaluation(runs / name).intervals["s_measure"] for name in ("fine", "rough")
    )
    assert fine[0] < rough[1]
    assert found["s_measure"]["verdict"] == found["mae"]["verdict"] == "better"
    gains = np.subtract(
        *(pq.read_table(runs / name / "scores.parquet")["s_measure"] for name in ("fine", "rough"))
    )
    margin = 1.96 * gains.std() / np.sqrt(len(gains))
    assert [float(found["s_measure"][key]) for key in ("low", "difference", "high")] == (
        pytest.approx(gains.mean() + np.array([-1, 0, 1]) * margin, abs=0.25 * margin)
    )


def test_equal_methods_are_both_best_and_do_not_differ(runs):
    one = read_evaluation(runs / "fine")
    table = Comparison([one, one.model_copy(update={"method": "twin"})])
    assert all(cell.best for cell in table.row("fine") + table.row("twin"))
    assert {(d.value, d.low, d.high, d.verdict) for d in table.differences()} == {
        (0, 0, 0, "unclear")
    }


def test_as_many_other_photos_and_other_masks_are_flagged_too(tmp_path):
    folders = write_pairs(tmp_path / "one")
    first = evaluated(*folders, method="first", dataset="d")
    renamed = evaluated(*write_pairs(tmp_path / "two", "abce"), method="renamed", dataset="d")
    save(folders[1] / "a.png", np.eye(30, 40, dtype=bool))
    redrawn = evaluated(*folders, method="redrawn", dataset="d")
    table = Comparison([first, renamed, redrawn])
    assert not table.notes("first")
    assert "different set of photos" in table.notes("renamed")[0]
    assert "different masks" in table.notes("redrawn")[0]
    assert not list(table.differences())


def test_a_curve_is_drawn_where_its_data_says(runs):
    evaluation = read_evaluation(runs / "rough")
    chart = ElementTree.fromstring(pr_curves([evaluation]))
    points = [pair.split(",") for pair in next(chart.iter(f"{SVG}polyline")).get("points").split()]
    bottom = float(next(t.text for t in chart.iter(f"{SVG}text") if t.get("text-anchor") == "end"))
    recall, height = (np.array(points, float) / (WIDTH, HEIGHT)).T
    assert recall == pytest.approx(evaluation.curves["recall"], abs=1e-3)
    assert bottom + height * (1 - bottom) == pytest.approx(evaluation.curves["precision"], abs=1e-3)


def test_wrong_usage_gets_one_sentence_and_writes_nothing(runs, tmp_path):
    copy = shutil.copytree(runs / "fine", tmp_path / "copy")
    for given_folders, options, message in [
        ([runs / "fine", copy], {}, "are both fine on big"),
        ([runs / "big"], {}, "`saliency evaluate` or `saliency test` wrote"),
        ([runs / "fine"], {"metrics": ["maxf"]}, "no metric 'maxf'"),
        ([runs / "fine"], {"baseline": "rough"}, "rough is none of fine"),
    ]:
        with pytest.raises(UsageError, match=message):
            compare(given_folders, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    with pytest.raises(UsageError, match="not from an earlier comparison"):
        compare([copy], copy)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("metrics.json", lambda text: json.dumps({"format_version": 2}), "format version 2"),
        ("metrics.json", lambda text: text[:50], "damaged"),
        ("metrics.json", lambda text: "[]", "damaged"),
        ("metrics.json", lambda text: text.replace('"mae"', '"error"'), "damaged"),
        ("resamples.csv", lambda text: text[: text.index("\n500,")], "damaged"),
        ("curves.csv", lambda text: "", "damaged"),
    ],
)
def test_a_newer_or_damaged_evaluation_is_refused(runs, tmp_path, name, change, message):
    copy = shutil.copytree(runs / "fine", tmp_path / "copy")
    (copy / name).write_text(change((copy / name).read_text()))
    with pytest.raises(UsageError, match=message):
        read_evaluation(copy)


def test_a_second_comparison_leaves_none_of_the_first(runs, tmp_path):
    compare([runs / "fine", runs / "fine-small"], tmp_path)
    compare([runs / "fine-small"], tmp_path)
    names = {path.name for path in tmp_path.glob("pr_*")}
    assert names == {"pr_curves-1-small.svg", "pr_curves-1-small.pdf"}


def test_names_stay_text_in_every_table(tmp_path):
    folders = write_pairs(tmp_path)
    evaluated(*folders, tmp_path / "one", method="=SUM(1)", dataset="../<script>\x1b")
    evaluated(*folders, tmp_path / "two", method=r"[a]|b_\input{x}", dataset="../<script>\x1b")
    compare([tmp_path / "one", tmp_path / "two"], out := tmp_path / "out")
    assert rows(out / "table.csv")[0]["method"] == "'=SUM(1)"
    assert rows(out / "differences.csv")[0]["baseline"] == "'=SUM(1)"
    assert r"{[}a]\textbar{}b\_\textbackslash{}input\{x\} & " in (out / "table.tex").read_text()
    assert r"| \[a\]\|b\_\\input{x} | " in (out / "table.md").read_text()
    texts = [path for path in out.glob("[!.]*") if path.suffix not in (".png", ".pdf")]
    for path in [*texts, *(tmp_path / "one").glob("*.svg")]:
        assert "\x1b" not in path.read_text()
        assert path.suffix == ".csv" or "<script>" not in path.read_text()
    assert len(list(out.glob("*-1-script*.svg"))) == 2


@given(st.text("=+-@;,\"' \t\r\n\\{}$%&#^_~<>|*[]`a1", max_size=8))
def test_no_text_keeps_a_special_meaning(text):
    [[cell, number]] = csv.reader(csv_table([[text, -0.5]]).splitlines())
    assert number == "-0.5"
    assert not re.match(r"\s*([=+@]|-.)", cell)
    bare = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[*]\}", "", latex(text))
    assert not set(bare) & set("\\{}$%&#^_~<>|[*\n")
    assert not set(re.sub(r"\\.", "", markdown(text))) & set("\\`*_[]|<>\n")


def test_it_takes_the_folders_that_test_and_evaluate_wrote(tmp_path):
    for name in ("one", "two"):
        copy_pairs("duts-val", 3, tmp_path / name)
        shutil.copytree(tmp_path / name / "masks", tmp_path / "perfect" / name)
    saliency("test", "one", "two", "--model", "hs", "--out", "tested", cwd=tmp_path)
    saliency("evaluate", "perfect", "one", "two", "--out", "scored", cwd=tmp_path)
    saliency("compare", "tested", "scored", "--metrics", "iou", "--out", "both", cwd=tmp_path)
    header, *table = csv.reader((tmp_path / "both/table.csv").read_text().splitlines())
    assert [row[0] for row in table] == ["hs", "perfect"]
    assert {cell[:3] for cell in header[1:-1]} == {"one", "two"}
    assert all(all(row[:-1]) for row in table)
