"""The ledger and `results/` under damage, growth and migration."""

import shutil
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpora import InProcess, identities, numbered, outputs, photo, put, rows
from full_disk import disk_full_after
from saliency_core.errors import StorageError
from saliency_core.ledger import database, ledger, publishing
from saliency_core.ledger.database import Database
from saliency_flows.predict import predict
from services import TESTS


def run(corpus, out, **options):
    return predict(corpus, out, cluster=InProcess(), **{"model": "hs"} | options)


@pytest.fixture
def corpus(tmp_path):
    return put(tmp_path / "corpus", numbered(4))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("kinds", [["records"], ["records", "claims"]], ids="+".join)
def test_after_the_newest_part_is_lost_no_output_passes_for_an_older_one(corpus, out, kinds):
    run(corpus, out)
    first = outputs(out)
    run(corpus, out, options={"max_size": 50})
    for kind in kinds:
        newest = max((out / ".saliency/ledger").glob(f"*-{kind}-*"))
        newest.write_bytes(newest.read_bytes()[:100])
    summary = run(corpus, out)
    assert summary.reused == 0
    if kinds == ["records"]:
        assert (summary.failed, outputs(out)) == (0, first)
    else:  # nothing says any more that those files are ours
        assert [cause[:17] for _, cause in summary.failures] == ["Output in the way"] * 4


@pytest.mark.parametrize("place", [0.1, 0.5, 0.95, None])
def test_a_damaged_table_is_written_again(corpus, out, place):
    run(corpus, out)
    whole = (table := out / "results/results.parquet").read_bytes()
    at = int(len(whole) * (place or 0.5))
    table.write_bytes(whole[:at] + (bytes([whole[at] ^ 1]) + whole[at + 1 :] if place else b""))
    assert run(corpus, out).computed == 0
    assert table.read_bytes() == whole


def test_buckets_split_with_no_input_twice_and_one_photo_rewrites_one(corpus, out, monkeypatch):
    def watched(*arguments):
        replace(*arguments)
        paths = pq.read_table(out / "results")["path"].to_pylist()
        assert len(paths) == len(set(paths))

    def buckets():
        return {path.name: path.stat().st_ino for path in (out / "results").iterdir()}

    replace = publishing.Publisher._replace
    monkeypatch.setattr(publishing.Publisher, "_replace", watched)
    monkeypatch.setattr(publishing, "BUCKET_ROWS", 4)
    for count, expected in ((4, 1), (6, 2), (20, 8)):
        run(put(corpus, numbered(count)), out)
        assert (len(buckets()), sorted(rows(out))) == (expected, list(numbered(count)))
    before = buckets()
    run(put(corpus, {"003.jpg": photo(30)}), out)
    assert len(buckets().items() - before.items()) == 1


def test_a_query_that_cannot_spill_gets_more_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_LEAST_MEMORY", 8 << 20)
    db = database.Database(tmp_path)
    assert db.one("SELECT len(list(repeat('x', 100) || n)) FROM range(300000) AS r(n)") == 300_000
    with pytest.raises(Exception, match="disabled by configuration"):
        db.run(f"FROM read_text('{__file__}')")


NAMES = st.sampled_from(["x.jpg", "x.png", "x.png.jpg", "x.png/x.jpg", "d/x.jpg", "d/x.JPG"])


@settings(max_examples=8)
@given(st.lists(st.dictionaries(NAMES, st.integers(0, 2), min_size=1), min_size=2, max_size=4))
def test_any_history_of_a_corpus_gives_each_photo_its_own_map(history):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger, "_LOOSE_PARTS", 3)
        corpus, out, plain = (Path(folder, name) for name in ("corpus", "out", "plain"))
        run(put(Path(folder, "three"), numbered(3)), plain)
        for number, state in enumerate(history):
            state = {x: n for x, n in state.items() if x != "x.png" or "x.png/x.jpg" not in state}
            shutil.rmtree(corpus, ignore_errors=True)
            run(put(corpus, {x: photo(n) for x, n in state.items()}), out, prune=number % 2 == 1)
            maps = {name: outputs(out)[row["map"]] for name, row in rows(out).items()}
            assert maps == {x: outputs(plain)[f"maps/{n:03d}.png"] for x, n in state.items()}
            assert len(list((out / ".saliency/ledger").iterdir())) <= 3


def test_a_stop_anywhere_in_the_migration_loses_nothing(tmp_path):
    released = TESTS / "released/format-1"
    corpus = released / "inputs/test/images"
    for changes in range(100):
        out = shutil.copytree(
            released / "by-hs", tmp_path / str(changes), copy_function=shutil.copyfile
        )
        before = identities(out)
        with disk_full_after(changes) as refused, suppress(StorageError):
            run(corpus, out)
        summary = run(corpus, out)
        assert (summary.computed, summary.reused, identities(out)) == (0, 3, before)
        assert not list(out.glob(".saliency/markers/*"))
        if not refused:
            break
    assert 8 < changes < 99


def test_a_closed_database_leaves_no_connection_for_the_garbage_collector(tmp_path):
    """The traceback of a failed attempt holds the database, and a daemon thread may free that."""
    db = database.Database(tmp_path)
    connection = weakref.ref(db._connection)
    assert list(db.rows("SELECT 1 AS one")) == [{"one": 1}]
    db.close()
    assert connection() is None


def test_threads_that_share_a_database_each_get_their_own_answers(tmp_path):
    def ask(number):
        rows = db.rows("SELECT $number AS n FROM range(20000)", number=number)
        return db.one("SELECT $number", number=number), [row["n"] for row in rows]

    with closing(Database(tmp_path)) as db, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, range(40))) == [(n, [n] * 20000) for n in range(40)]
