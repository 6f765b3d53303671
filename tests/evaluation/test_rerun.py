"""A repeated or stopped evaluation scores only what it must, and equals a fresh one."""

import pytest

from saliency_core.errors import StorageError
from saliency_core.reports.evaluation_files import EVALUATION_FILES
from saliency_flows.evaluate import evaluate
from saliency_flows.steps import evaluating
from saliency_flows.tasks import evaluate as tasks
from scoring import write_pairs
from services import saliency


def assert_as_fresh(folders, out, **options):
    evaluate(*folders, fresh := out.with_name("fresh"), **options)
    for name in EVALUATION_FILES:
        assert (out / name).read_bytes() == (fresh / name).read_bytes(), name


def test_only_new_and_changed_pairs_are_scored(tmp_path):
    maps, masks = write_pairs(tmp_path, "abcdef")
    out = tmp_path / "out"
    assert evaluate(maps, masks, out).scored == 6
    assert evaluate(maps, masks, out).scored == 0
    (maps / "a.png").write_bytes((maps / "b.png").read_bytes())
    (masks / "b.png").touch()
    for folder in (maps, masks):
        (folder / "c.png").rename(folder / "new.png")
    done = saliency("evaluate", maps, masks, "--out", out)
    assert "Scored 2 pairs, and kept the scores of 4" in done.stderr
    assert_as_fresh((maps, masks), out)

    assert evaluate(maps, masks, out, foreground=0).scored == 6
    assert evaluate(maps, masks, out, foreground=0).scored == 0
    (maps / "d.png").write_bytes(b"")
    assert evaluate(maps, masks, out, foreground=0).evaluation.images == 5


def test_a_stopped_run_goes_on_and_damaged_scores_are_made_again(tmp_path, monkeypatch):
    folders, out = write_pairs(tmp_path, "abcdef"), tmp_path / "out"
    score_row = tasks.score_row

    def stop_at_e(name, *rest):
        if name == "e":
            raise StorageError("Gone.")
        return score_row(name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(evaluating, "_MOST_IN_A_SHARD", 2)
        patch.setattr(tasks, "score_row", stop_at_e)
        with pytest.raises(StorageError):
            evaluate(*folders, out)
    assert evaluate(*folders, out).scored == 2
    for path in out.glob(".*/*.parquet"):
        path.write_bytes(path.read_bytes()[:-9])
    assert evaluate(*folders, out).scored == 6
    assert_as_fresh(folders, out)
