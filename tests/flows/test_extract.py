"""The feature store, with the real backbone at a small size."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import numpy as np
import pytest

from corpora import InProcess, numbered, photo, put
from saliency_core.errors import SaliencyError, UsageError
from saliency_core.feature_store.shards import ShardReader
from saliency_core.inputs import content
from saliency_core.inputs.photos import decode_photo
from saliency_core.inputs.sources import list_pictures
from saliency_core.models.extraction import Extractor
from saliency_core.recipes.recipe import load_recipe
from saliency_flows.status import status
from services import TESTS, saliency

stage = import_module("saliency_flows.extract")

RECIPE = load_recipe(TESTS / "tiny.toml")


@pytest.fixture
def corpus(tmp_path):
    return put(tmp_path / "corpus", numbered(6))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def run(corpus, store):
    def run(corpus=corpus, store=store, recipe=RECIPE, **arguments):
        photos = list_pictures(corpus)
        return stage.extract(photos, store, cluster=InProcess(), recipe=recipe, **arguments)

    return run


def counts(summary):
    return summary.computed, summary.reused, summary.failed


def assert_true_features(features, corpus):
    extractor = Extractor(RECIPE, "cpu")
    for entry in list_pictures(corpus):
        prepared = extractor.prepare(decode_photo((corpus / entry.name).read_bytes()).pixels, True)
        expected = extractor.finish(prepared.for_finish, extractor.deep([prepared.for_device])[0])
        np.testing.assert_equal(features.read(entry.name), expected)


def token_chunks(store):
    return sorted(store.glob("features/*/shards/*/photo.tokens.*/c.*"))


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_second_run_reads_neither_photos_nor_features(run, corpus, store, monkeypatch):
    assert counts(run()) == (6, 0, 0)
    with monkeypatch.context() as patch:
        patch.setattr(content, "_read", None)
        patch.setattr(ShardReader, "verify", None)
        again = run(recipe=RECIPE.changed(hierarchy={"beta": 2}, regressor={"trees": 3}))
    assert counts(again) == (0, 6, 0)
    assert (status(store).stage, status(store).done) == ("extract", 6)
    assert_true_features(again.features, corpus)


def test_only_new_content_is_extracted(run, corpus):
    run()
    (corpus / "000.jpg").rename(corpus / "renamed.jpg")
    put(corpus, {"001.jpg": photo(2), "002.jpg": photo(1), "003.jpg": photo(10)})
    summary = run()
    assert counts(summary) == (1, 5, 0)
    assert_true_features(summary.features, corpus)


def test_datasets_with_the_same_names_and_recipes_share_a_store(run, corpus, tmp_path):
    other = put(tmp_path / "other", {"000.jpg": photo(10)})
    coarse = RECIPE.changed(regions={"leaves": 5})
    for computed in (True, False):
        runs = [run(), run(other), run(other, recipe=coarse)]
        assert [summary.computed for summary in runs] == [6 * computed, computed, computed]
    assert_true_features(runs[0].features, corpus)
    assert_true_features(runs[1].features, other)
    assert runs[2].features.read("000.jpg", ["photo/leaves"])["photo/leaves"].max() == 4


def test_a_copied_store_is_checked_and_kept(run, store, tmp_path):
    run()
    assert counts(run(store=shutil.copytree(store, tmp_path / "copy"))) == (0, 6, 0)


def test_tokens_are_kept_only_where_asked_and_added_later(run, corpus):
    put(corpus, {"000a.jpg": photo(0)})
    run = partial(run, recipe=RECIPE.changed(training={"max_photos": 10}))

    def with_tokens(features):
        return {name for name in numbered(6) if "photo/tokens" in features.keys(name)}

    assert with_tokens(run(token_photos={"000.jpg"}).features) == {"000.jpg"}
    summary = run(token_photos={"000.jpg", "004.jpg"})
    assert (summary.computed, with_tokens(summary.features)) == (1, {"000.jpg", "004.jpg"})
    assert run(token_photos=set()).computed == 0


def test_a_failed_photo_is_named_tried_again_and_has_no_features(run, corpus):
    run()
    put(corpus, {"000.jpg": photo(0)[:900]})
    for known in (0, 1):
        summary = run()
        assert (counts(summary), summary.known_failed) == ((0, 5, 1), known)
        assert [name for name, _ in summary.failures] == ["000.jpg"]
        assert "000.jpg" not in summary.features


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, lambda chunk: chunk.unlink(), lambda chunk: shutil.rmtree(chunk.parents[1])],
    ids=["flipped bit", "missing chunk", "missing shard"],
)
@pytest.mark.parametrize("found_by", ["the next run", "reading"])
def test_a_damaged_shard_alone_is_computed_again(run, corpus, store, damage, found_by):
    summary = run()
    before = token_chunks(store)
    damage(before[0])
    if found_by == "the next run":
        summary = run()
        assert counts(summary) == (3, 3, 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(summary.features.read, numbered(6)))
    assert_true_features(summary.features, corpus)
    assert len(token_chunks(store)) == len(before)
    assert before[0] not in token_chunks(store)
    assert before[-1] in token_chunks(store)


def test_damage_that_cannot_be_repaired_is_an_error(run, corpus, store):
    features = run().features
    for chunk in token_chunks(store):
        chunk.unlink()
    (corpus / "000.jpg").unlink()
    with pytest.raises(SaliencyError, match=r"damaged\. 000\.jpg could not be extracted again"):
        features.read("000.jpg")


def test_prune_deletes_unused_shards_and_nothing_of_others(run, corpus, store):
    run()
    (folder,) = store.glob("features/*/shards")
    put(folder, {"mine.zarr/zarr.json": b"mine"})
    for name in numbered(4):
        (corpus / name).unlink()
    run()
    assert len(list(folder.iterdir())) == 3
    assert_true_features(run(prune=True).features, corpus)
    assert len(list(folder.iterdir())) == 2
    assert (folder / "mine.zarr/zarr.json").exists()


@pytest.mark.parametrize(("images", "masks"), [("images/", "masks/"), ("", "")])
def test_a_datasets_masks_are_not_taken_for_photos(tmp_path, images, masks):
    put(tmp_path, {f"{images}a.jpg": photo(0), f"{images}b.jpg": photo(1)})
    put(tmp_path, {f"{masks}a.png": photo(0, "PNG")})
    photos, tokens = stage.dataset_photos(str(tmp_path), None, None, "", RECIPE)
    assert ([entry.name for entry in photos], tokens) == (["a.jpg", "b.jpg"], {"a.jpg"})
    with pytest.raises(UsageError, match="either a dataset folder or --images"):
        stage.dataset_photos(str(tmp_path), str(tmp_path), None, "", RECIPE)


def test_an_empty_dataset_is_refused_before_any_work(tmp_path, store):
    assert "no photos" in saliency("extract", tmp_path, "--store", store, status=2).stderr
    assert not store.exists()
