import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from saliency_core.errors import UsageError
from saliency_flows.steps import evaluating
from scoring import evaluated, write_pairs
from services import saliency

NOISE = {"clean": 60, "noisy": 240}


@pytest.fixture
def folders(tmp_path):
    for kind, noise in NOISE.items():
        found = write_pairs(tmp_path, [f"{kind}/00{n}" for n in range(5)], noise=noise)
    return found


def test_each_group_has_the_figures_of_its_own_evaluation(tmp_path, folders):
    lines = [f"images\\{kind}\\00{n}.jpg;=é{kind}" for kind in NOISE for n in range(5)]
    (table := tmp_path / "t.csv").write_text("\n".join(["Datei;light", *lines]), "cp1252")
    out = tmp_path / "out"
    done = saliency("evaluate", *folders, "--by=light", "--metadata", table, "--out", out)
    assert done.stdout.index("=énoisy") < done.stdout.index("=éclean")
    groups = json.loads((out / "metrics.json").read_text())["by_value"]
    rows = list(csv.DictReader((out / "groups.csv").read_text().splitlines()))
    assert [row["light"] for row in rows] == ["'=énoisy", "'=éclean"]
    assert float(rows[0]["mae_high"]) == groups["=énoisy"]["intervals"]["mae"][1]
    for path in (folders[1] / "clean").iterdir():
        path.unlink()
    alone = evaluated(*folders)
    assert groups["=énoisy"] == json.loads(
        json.dumps({"images": 5, "figures": alone.figures, "intervals": alone.intervals})
    )


def test_folders_and_tables_group_alike_however_they_are_sharded(tmp_path, folders, monkeypatch):
    expected = evaluated(*folders, by="folder").by_value
    assert list(expected) == ["noisy", "clean"]
    monkeypatch.setattr(evaluating, "_MOST_IN_A_SHARD", 2)
    rows = [{"kind": "noisy", "key": f"noisy/00{n}"} for n in range(5)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for table in ("t.parquet", "t.jsonl"):
        found = evaluated(*folders, by="kind", metadata=tmp_path / table).by_value
        assert found == {"noisy": expected["noisy"], "(none)": expected["clean"]}


@pytest.mark.parametrize(
    ("text", "by", "message"),
    [
        (None, "camera", "No pair .* has a value for camera"),
        ("name,a\n", None, "needs --by"),
        ("name,a\nclean/000,1", "b", "no column b. It has: name, a"),
        ("name,a\nother,1", "a", "No row .* names a photo"),
        ("name,a\nclean/000,1\nclean/000.png,2", "a", "both 1 and 2"),
    ],
)
def test_groups_that_cannot_be_made_say_why(tmp_path, folders, text, by, message):
    (table := tmp_path / "t.csv").write_text(text or "")
    with pytest.raises(UsageError, match=message):
        evaluated(*folders, by=by, metadata=text and table)
