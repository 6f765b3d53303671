"""What a run does with the outputs of earlier runs, and with files that are not its own."""

import io
import os
import shutil
import tarfile
from importlib import import_module

import numpy as np
import pytest
from PIL import Image

from corpora import InProcess, identities, numbered, outputs, photo, put, rows, tar_of
from saliency_core import load_model
from saliency_core.errors import (
    PictureError,
    SaliencyError,
    StorageError,
    UsageError,
)
from saliency_core.inputs import content, tars
from saliency_core.io import files, listing
from saliency_core.ledger.planning import Plan
from saliency_core.ledger.writer import ShardWriter
from saliency_core.models.hs import HierarchicalSaliency
from saliency_core.rendering.options import output_options
from saliency_flows.status import status
from saliency_flows.tasks import models as model_jobs
from saliency_flows.tasks import predict as predict_jobs

stage = import_module("saliency_flows.predict")


class Inverted(HierarchicalSaliency):
    """A second model, whose every map differs."""

    def __init__(self):
        super().__init__()
        self.id = "inverted"

    def finish(self, *args):
        prediction = super().finish(*args)
        return type(prediction)(1 - prediction.map)


@pytest.fixture
def corpus(tmp_path):
    return put(tmp_path / "corpus", numbered(4))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(corpus, out, monkeypatch):
    def load(reference, device):
        return Inverted() if reference == "inverted" else load_model(reference, device)

    def run(images=corpus, out=out, model="hs", on_model_change="refuse", prune=False, **options):
        chosen = {"on_model_change": on_model_change, "prune": prune}
        with InProcess() as cluster:
            return stage.predict(
                images,
                out,
                cluster=cluster,
                model=model,
                options=output_options(**options),
                **chosen,
            )

    monkeypatch.setattr("saliency_flows.steps.remembered.resolve_model", str)
    monkeypatch.setattr(stage, "load_model", load)
    monkeypatch.setattr("saliency_core.models.loading.load_model", load)
    return run


@pytest.fixture
def assert_fresh(run, out, tmp_path):
    """Checks that the output is what one undisturbed run into an empty folder gives."""

    def check(**arguments):
        fresh = tmp_path / "fresh"
        shutil.rmtree(fresh, ignore_errors=True)
        run(out=fresh, **arguments)
        assert outputs(out) == outputs(fresh)
        assert rows(out) == rows(fresh)

    return check


@pytest.fixture
def crash_before_commit(run, monkeypatch):
    def crash(**arguments):
        def commit(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(ShardWriter, "commit", commit)
            with pytest.raises(KeyboardInterrupt):
                run(**arguments)

    return crash


def counts(summary):
    return summary.computed, summary.reused, summary.failed


def test_maps_are_those_of_the_model(run, corpus, out):
    assert counts(run()) == (4, 0, 0)
    for name in numbered(4):
        written = np.asarray(Image.open(out / "maps" / name.replace("jpg", "png")))
        assert np.abs(written - 255 * load_model("hs").predict(corpus / name)).max() <= 0.51
    assert (out / "report.html").is_file()


def test_a_run_with_nothing_new_reads_no_photo_and_writes_no_output(run, out, monkeypatch):
    run()
    published = [out / "report.html", out / "results/results.parquet"]
    before = identities(out), [path.stat().st_ino for path in published]
    monkeypatch.setattr(content, "_read", None)
    assert counts(run()) == (0, 4, 0)
    assert (identities(out), [path.stat().st_ino for path in published]) == before


def test_only_added_and_changed_photos_are_computed(run, corpus, out, assert_fresh):
    run()
    before = identities(out)
    put(corpus, {"001.jpg": photo(10), "new/000.jpg": photo(11)})
    (corpus / "002.jpg").touch()
    assert counts(run()) == (2, 3, 0)
    changed = {name for name, identity in identities(out).items() if before.get(name) != identity}
    assert changed == {"maps/001.png", "maps/new/000.png"}
    assert_fresh()


def test_a_change_that_keeps_size_and_time_is_seen(run, corpus, assert_fresh):
    path = put(corpus, {"x.bmp": photo(10, "BMP")}) / "x.bmp"
    run()
    old = path.stat()
    path.write_bytes(photo(11, "BMP"))
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert counts(run()) == (1, 4, 0)
    assert_fresh()


def test_moving_or_copying_both_folders_keeps_finished_work(run, corpus, out, tmp_path):
    put(corpus, {"a.tar": tar_of(numbered(2))})
    run()
    corpus, out = corpus.rename(tmp_path / "moved"), out.rename(tmp_path / "moved out")
    assert counts(run(corpus, out)) == (0, 6, 0)
    for folder in (corpus, out):
        shutil.copytree(folder, f"{folder} copy", copy_function=shutil.copy)
    assert counts(run(f"{corpus} copy", f"{out} copy")) == (0, 6, 0)


def test_a_missing_photo_loses_its_row_but_its_map_only_with_prune(run, corpus, out, assert_fresh):
    run()
    before = identities(out)
    (corpus / "003.jpg").unlink()
    summary = run()
    assert "left the corpus: 1" in summary.describe()
    assert (identities(out), list(rows(out))) == (before, list(numbered(3)))

    put(corpus, numbered(4))
    assert counts(run()) == (0, 4, 0)
    assert len(rows(out)) == 4

    put(corpus, {"a/b/c.jpg": photo(10)})
    run()
    shutil.rmtree(corpus / "a")
    (corpus / "003.jpg").unlink()
    run(prune=True)
    assert not (out / "maps/a").exists()
    assert_fresh()
    assert run().absent == 0


def test_an_empty_corpus_prunes_nothing(run, out, tmp_path):
    run()
    before = identities(out), rows(out)
    (tmp_path / "unmounted").mkdir()
    with pytest.raises(UsageError, match="no photos"):
        run(tmp_path / "unmounted", prune=True)
    assert (identities(out), rows(out)) == before


def test_a_corpus_that_vanishes_in_mid_run_fails_no_photo(run, corpus, out, monkeypatch):
    plan = Plan.__init__

    def plan_then_unmount(*args, **kwargs):
        plan(*args, **kwargs)
        shutil.rmtree(corpus)

    monkeypatch.setattr(Plan, "__init__", plan_then_unmount)
    with pytest.raises(StorageError, match="out of reach"):
        run()
    assert (status(out).state, status(out).failed, status(out).left) == ("stopped", 0, 4)


def test_failures_are_tried_again_and_told_from_new_ones(run, corpus, out, assert_fresh):
    put(corpus, {"cut.jpg": photo(10)[:900]})
    assert "1 failed (1 new, 0 known)" in run().describe()
    put(corpus, {"z.jpg": b"", "000.jpg": b"no longer a photo"})
    summary = run()
    assert "3 failed (2 new, 1 known)" in summary.describe()
    assert [name for name, _ in summary.failures] == ["000.jpg", "z.jpg", "cut.jpg"]
    assert (status(out).done, status(out).failed, status(out).left) == (3, 3, 0)
    assert_fresh()

    put(corpus, {"cut.jpg": photo(10)})
    assert counts(run()) == (1, 3, 2)
    assert_fresh()


def test_a_listed_photo_that_is_away_fails_and_keeps_its_map(run, corpus, out):
    os.mkfifo(corpus / "pipe.jpg")
    listing = put(corpus, {"list.txt": b"000.jpg\n001.jpg\npipe.jpg\n"}) / "list.txt"
    assert counts(run(listing)) == (2, 0, 1)
    before = identities(out)
    (corpus / "001.jpg").unlink()
    assert counts(run(listing, prune=True)) == (0, 1, 2)
    assert rows(out)["001.jpg"]["error"] == "Cannot be opened: no such file."
    put(corpus, numbered(2))
    assert counts(run(listing)) == (0, 2, 1)
    assert (identities(out), rows(out)["001.jpg"]["status"]) == (before, "ok")


def test_a_namesake_that_arrives_later_moves_no_map(run, corpus, out):
    put(corpus, {"x.png": photo(10, "PNG")})
    run()
    put(corpus, {"x.jpg": photo(11)})
    assert counts(run()) == (1, 5, 0)
    assert [rows(out)[name]["map"] for name in ("x.png", "x.jpg")] == [
        "maps/x.png",
        "maps/x.jpg.png",
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"max_size": 50},
        {"format": "webp"},
        {"aspect": "16:9"},
        {"min_share": 1},
        {"background": "red"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_changed_options_write_those_outputs_again(run, corpus, out, assert_fresh, change):
    put(corpus, {"a.tar": tar_of(numbered(2))})
    run(save="map,cutout,crop")
    before, content_before = identities(out), outputs(out)
    run(save="map,cutout,crop", **change)
    assert outputs(out) != content_before
    for name, data in outputs(out).items():
        assert (identities(out)[name] == before.get(name)) == (data == content_before.get(name))
    assert_fresh(save="map,cutout,crop", **change)


def test_a_kind_not_asked_for_again_stays_while_it_is_true(run, corpus, out):
    run(save="map")
    run(save="mask")
    put(corpus, {"000.jpg": photo(10)})
    run(save="mask")
    assert sorted(path.stem for path in (out / "maps").iterdir()) == ["001", "002", "003"]
    assert len(list((out / "masks").iterdir())) == 4


def test_deleted_and_emptied_outputs_are_written_again(run, out, assert_fresh):
    run()
    (out / "maps/000.png").unlink()
    (out / "maps/001.png").write_bytes(b"")
    (out / "report.html").unlink()
    shutil.rmtree(out / "results")
    summary = run()
    assert (counts(summary), summary.rendered) == ((0, 2, 0), 2)
    assert (out / "report.html").is_file()
    assert_fresh()


def test_outputs_are_recognised_after_the_state_is_lost(run, out):
    run()
    before = identities(out)
    shutil.rmtree(out / ".saliency")
    assert counts(run()) == (4, 0, 0)
    assert identities(out) == before


def test_another_model_is_refused_kept_or_redone(run, corpus, out, assert_fresh):
    first = run().model_id
    put(corpus, {"new.jpg": photo(10)})
    before = identities(out)
    with pytest.raises(UsageError, match=f"{first}, not inverted.*--on-model-change"):
        run(model="inverted")
    assert identities(out) == before

    assert counts(run(model="inverted", on_model_change="keep")) == (1, 4, 0)
    assert [row["model"] for row in rows(out).values()] == [first] * 4 + ["inverted"]
    for model in ("hs", "inverted"):
        with pytest.raises(UsageError, match="--on-model-change"):
            run(model=model)

    assert counts(run(model="inverted", on_model_change="redo")) == (4, 1, 0)
    assert counts(run(model="inverted")) == (0, 5, 0)
    assert_fresh(model="inverted")


@pytest.mark.parametrize(
    "change",
    [{"max_size": 50}, {"format": "webp"}, {"model": "inverted", "on_model_change": "redo"}],
    ids=lambda change: next(iter(change)),
)
def test_what_a_crashed_run_wrote_is_never_taken_for_older_work(
    run, corpus, out, crash_before_commit, assert_fresh, change
):
    run()
    put(corpus, {"new.jpg": photo(10)})
    before = outputs(out)
    crash_before_commit(**change)
    assert outputs(out) != before
    put(out, {"maps/.saliency-0123456789abcdef.partial": b"half"})
    assert run().failed == 0
    assert_fresh()


def test_a_second_attempt_at_a_shard_may_differ_from_the_first(run, out, monkeypatch):
    once = predict_jobs.PhotosJob.run

    def twice(job, shard, work):
        with monkeypatch.context() as patch:
            patch.setattr(model_jobs, "cached_model", lambda *_: Inverted())
            once(job, shard, work)
        return once(job, shard, work)

    monkeypatch.setattr(predict_jobs.PhotosJob, "run", twice)
    assert counts(run()) == (4, 0, 0)


def test_files_of_others_are_never_replaced_or_deleted(run, corpus, out):
    theirs = {"maps/000.png": photo(20, "PNG"), "maps/notes.txt": b"mine", "maps/001.png/a": b"a"}
    theirs |= {"results/mine.csv": b"a,b", "tars/a.tar": tar_of({"mine.txt": b""})}
    put(out, theirs)
    put(corpus, {"a.tar": tar_of(numbered(1))})
    summary = run()
    assert [name for name, _ in summary.failures] == ["000.jpg", "001.jpg", "a.tar"]
    assert "maps/000.png is not as we wrote it" in summary.failures[0][1]

    retouched = {"maps/002.png": photo(21, "PNG"), "maps/003.png": photo(22, "PNG")}
    put(out, retouched)
    assert counts(run()) == (0, 2, 3)
    put(corpus, {"002.jpg": photo(10)})
    for name in ("000.jpg", "003.jpg", "a.tar"):
        (corpus / name).unlink()
    assert counts(run(prune=True)) == (0, 0, 2)
    assert outputs(out) == theirs | retouched


@pytest.mark.parametrize("name", ["report.html", "results/results.parquet"])
def test_a_table_or_report_of_others_stops_the_run_before_any_work(run, out, name):
    put(out, {name: b"mine"})
    with pytest.raises(UsageError, match="will not be replaced"):
        run()
    assert [path.read_bytes() for path in out.rglob("*") if path.is_file()] == [b"mine"]


@pytest.mark.parametrize("inside", ["", "out"])
def test_outputs_inside_the_corpus_never_become_inputs(run, corpus, inside):
    put(corpus, {"a.tar": tar_of(numbered(1))})
    arguments = {"out": corpus / inside, "save": "map,mask,cutout,crop"}
    assert counts(run(**arguments)) == (5, 0, 0)
    assert counts(run(**arguments)) == (0, 5, 0)


def test_wrong_usage_leaves_no_folder(run, corpus, out):
    for arguments, message in [
        ({"images": corpus / "nothing"}, "no file or folder"),
        ({"model": "nothing"}, "no model"),
        ({"min_confidence": 0.5}, r"hs-\w+ gives no confidence"),
        ({"on_model_change": "maybe"}, "refuse, keep or redo"),
        ({"out": corpus / "000.jpg"}, "is a file"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(**arguments)
    assert not out.exists()
    with pytest.raises(UsageError, match="Neither predict nor extract"):
        status(corpus)


def test_a_tar_is_the_unit_of_recomputation(run, out, tmp_path, assert_fresh):
    shards = put(tmp_path / "shards", {f"{n}.tar": tar_of(numbered(3)) for n in range(3)})
    assert counts(run(shards)) == (9, 0, 0)
    before = identities(out)
    put(shards, {"1.tar": tar_of({"k.jpg": photo(10), "k.txt": b"a cat"})})
    (shards / "2.tar").unlink()
    assert counts(run(shards, prune=True)) == (1, 3, 0)
    assert identities(out)["tars/0.tar"] == before["tars/0.tar"]
    with tarfile.open(fileobj=io.BytesIO(outputs(out)["tars/1.tar"])) as tar:
        assert tar.getnames() == ["k.map.png", "k.txt", "k.json"]
    assert len(list((out / ".saliency/rows").iterdir())) == 2
    assert_fresh(images=shards)


def test_a_failed_sample_redoes_its_tar_only_once_it_can_be_read(
    run, out, tmp_path, monkeypatch, assert_fresh
):
    shards = put(tmp_path / "shards", {"a.tar": tar_of(numbered(3))})
    decode = tars.decode_photo

    def without_codec(data):
        if data == photo(1):
            raise PictureError("Unsupported format.")
        return decode(data)

    with monkeypatch.context() as patch:
        patch.setattr(tars, "decode_photo", without_codec)
        assert run(shards).failures == [("a.tar/001.jpg", "Unsupported format.")]
        before, again = identities(out), run(shards)
        assert (counts(again), again.known_failed, identities(out)) == ((0, 2, 1), 1, before)
    summary = run(shards)
    assert (counts(summary), summary.rendered) == ((1, 0, 0), 2)
    assert_fresh(images=shards)


def test_damaged_tars_give_their_whole_samples_and_a_row_for_the_damage(run, out, tmp_path):
    whole = tar_of(numbered(3))
    cut = whole[: whole.index(photo(2)) + 100]
    shards = put(tmp_path / "shards", {"cut.tar": cut, "junk.tar": b"junk", "none.tar": tar_of({})})
    assert counts(run(shards)) == (2, 0, 3)
    assert counts(run(shards)) == (0, 2, 3)
    failed = [path for path, row in rows(out).items() if row["status"] == "failed"]
    assert (failed, list(outputs(out))) == (["cut.tar", "junk.tar", "none.tar"], ["tars/cut.tar"])


def test_damaged_rows_of_a_tar_never_reach_the_table(run, corpus, out, assert_fresh):
    put(corpus, {"a.tar": tar_of(numbered(2))})
    run()
    next((out / ".saliency/rows").iterdir()).write_bytes(b"damaged")
    put(corpus, {"new.jpg": photo(10)})
    with pytest.raises(SaliencyError, match="Run again"):
        run()
    assert run().rendered == 2
    assert_fresh()


def test_reruns_work_the_same_on_s3(run, s3_url, out):
    def upload(contents):
        for name, data in contents.items():
            files.write_bytes(f"{s3_url}/{name}", data)

    corpus, remote = f"{s3_url}/corpus", f"{s3_url}/corpus/out"
    upload({f"corpus/{name}": data for name, data in numbered(3).items()})
    upload({"corpus/a.tar": tar_of(numbered(2)), "corpus/.trash/a.jpg": photo(12)})
    assert counts(run(corpus, remote)) == (5, 0, 0)
    upload({"corpus/000.jpg": photo(10), "corpus/theirs.jpg": photo(11)})
    upload({"corpus/out/maps/theirs.png": b"theirs"})
    files.remove(f"{corpus}/001.jpg")
    assert counts(run(corpus, remote, prune=True)) == (1, 3, 2)  # their file is an input too
    assert files.read_bytes(f"{remote}/maps/theirs.png") == b"theirs"

    for name in ("theirs.jpg", "out/maps/theirs.png"):
        files.remove(f"{corpus}/{name}")
    assert counts(run(corpus, remote, prune=True)) == (0, 4, 0)
    listed = [found for found in listing.walk(remote) if found.name.startswith(("maps/", "tars/"))]
    run(f"{corpus}/*.[jt]*")
    assert {found.name: files.read_bytes(found.url) for found in listed} == outputs(out)
    assert rows(remote) == rows(out)
