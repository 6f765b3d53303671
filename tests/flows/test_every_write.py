"""A run is stopped at each of its writes and deletions in turn, and then run again."""

import shutil
from itertools import count

from corpora import InProcess, numbered, outputs, photo, put, rows, tar_of
from full_disk import disk_full_after
from saliency_core.errors import StorageError
from saliency_core.inputs.sources import list_pictures
from saliency_core.recipes.recipe import load_recipe
from saliency_core.rendering.options import output_options
from saliency_flows.extract import extract
from saliency_flows.predict import predict
from services import TESTS


def stop_everywhere(run, start, out, step=1):
    """Yields with `out` as a run from `start` left it, for each place at which it can stop."""
    for changes in count(0, step):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(start, out)
        with disk_full_after(changes) as refused:
            try:
                run(out)
            except StorageError as error:
                message = str(error)
        if not refused:
            assert changes > 10
            return
        assert message.endswith("No space left on device.")
        yield


def test_predict(tmp_path):
    def run(out, format="webp"):
        options = output_options(format=format)
        return predict(corpus, out, cluster=InProcess(), model="hs", options=options, prune=True)

    corpus = put(tmp_path / "corpus", numbered(3) | {"a.tar": tar_of(numbered(1))})
    run(tmp_path / "start", "png")
    (corpus / "000.jpg").unlink()
    put(corpus, {"001.jpg": photo(10), "new.jpg": photo(11), "new.png": photo(12), "bad.jpg": b""})
    run(fresh := tmp_path / "fresh")

    for _ in stop_everywhere(run, tmp_path / "start", out := tmp_path / "out"):
        assert run(out).failed == 1
        assert (outputs(out), rows(out)) == (outputs(fresh), rows(fresh))


def test_extract(tmp_path):
    def run(store):
        return extract(list_pictures(corpus), store, cluster=InProcess(), recipe=recipe)

    def stored(summary):
        return [summary.features.read(name)["photo/rows"].tobytes() for name in numbered(2)]

    recipe = load_recipe(TESTS / "tiny.toml")
    corpus = put(tmp_path / "corpus", numbered(1))
    run(tmp_path / "start")
    put(corpus, numbered(2))
    expected = stored(run(tmp_path / "fresh"))

    for _ in stop_everywhere(run, tmp_path / "start", store := tmp_path / "store"):
        assert stored(run(store)) == expected
        assert len(list(store.glob("features/*/shards/*"))) == 2
