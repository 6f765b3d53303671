import pyarrow.parquet as pq

from saliency_core.reports.history import History


def test_a_report_that_is_tried_again_adds_its_rows_once(tmp_path):
    for run in (1, 2):
        assert History(str(tmp_path)).next_run == run
        for _ in range(2):
            History(str(tmp_path)).put(run, [{"test_set": "a"}, {"test_set": "b"}])
    assert pq.read_table(tmp_path / "history.parquet")["run"].to_pylist() == [1, 1, 2, 2]
