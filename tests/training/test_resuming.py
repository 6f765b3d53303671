"""A training that is stopped goes on, to the same model."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file

from corpora import InProcess
from saliency_core import load_model
from saliency_core.recipes.recipe import load_recipe
from saliency_core.training import fitting, token_head
from saliency_core.training.checkpoint import Checkpoint
from saliency_flows.train import train
from services import TESTS, Command, saliency, wait_until
from support import copy_pairs
from views import token_view

TINY = load_recipe(TESTS / "tiny.toml")


def test_after_a_kill_the_same_command_gives_the_same_model_and_leaves_only_that(tmp_path):
    dataset, out, temporary = (tmp_path / name for name in ("set", "model", "tmp"))
    temporary.mkdir()
    for path in (copy_pairs("duts-train", 10, dataset) / "masks").iterdir():
        ImageOps.invert(Image.open(path).convert("L")).save(path)
    recipe, env = TESTS / "tiny.toml", {"TMPDIR": str(temporary)}
    arguments = "train", dataset, "--out", out, "--recipe", recipe, "--unusual-masks"
    arguments += "--no-compare", "--device=cpu"
    with Command(*arguments, env=env) as command:
        wait_until(lambda: list(out.glob(".*/**/*.safetensors")) or command.process.poll())
    command.assert_nothing_left()
    assert not (out / "model.json").exists()
    assert not list(temporary.glob("saliency-*"))
    assert all(load_file(path) for path in out.rglob("*.safetensors"))

    said = saliency(*arguments, env=env).stderr
    assert "0 computed, 10 already done" in said
    assert "Going on from the checkpoint" in said
    assert sorted(path.suffix for path in out.iterdir()) == [".html", ".json", ".safetensors"]
    cluster = InProcess(device="cpu")
    fresh = train(dataset, tmp_path / "fresh", recipe=recipe, unusual_masks=True, cluster=cluster)
    assert load_model(out).id == fresh.model_id


def test_heads_go_on_from_their_last_saved_step(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    views = [
        token_view(n, random.integers(-99, 99, (3, 3, 16), np.int8), np.full((24, 24), 20 * n, "B"))
        for n in range(11)
    ]
    recipe = TINY.changed(token_score={"min_steps": 10})
    monkeypatch.setattr(token_head, "_SAVE_SECONDS", 0)
    whole = token_head.train_heads(views, recipe, "cpu", lambda _: None)
    checkpoint, shares = Checkpoint(str(tmp_path)), []

    def stop(share):
        if share >= 0.5:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        token_head.train_heads(views, recipe, "cpu", stop, checkpoint)
    resumed = token_head.train_heads(views, recipe, "cpu", shares.append, checkpoint)
    assert 0 < len(shares) <= 15
    np.testing.assert_equal(resumed.final.arrays(), whole.final.arrays())
    for view in views:
        assert np.array_equal(resumed.unseen_logits(view), whole.unseen_logits(view))


def test_a_checkpoint_serves_only_the_same_masks(tmp_path, monkeypatch, capsys):
    dataset = copy_pairs("duts-train", 8, tmp_path / "set")
    recipe = TINY.changed(token_score={"min_steps": 3})

    def trained(out):
        store = tmp_path / "store"
        return train(dataset, tmp_path / out, recipe=recipe, store=store, cluster=InProcess())

    def stopped(*_):
        raise InterruptedError

    for out in ("same", "changed"):
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
            patch.setattr(fitting, "boost", stopped)
            trained(out)
    with monkeypatch.context() as patch:
        patch.setattr(token_head, "_forward", lambda *_: pytest.fail("The head ran again."))
        resumed = trained("same").model_id
    assert resumed == trained("fresh").model_id
    for mask in sorted((dataset / "masks").iterdir())[:3]:
        ImageOps.mirror(Image.open(mask)).save(mask)
    capsys.readouterr()
    assert resumed != trained("changed").model_id == trained("fresh").model_id
    assert "Going on" not in capsys.readouterr().err


def test_a_damaged_checkpoint_counts_as_none(tmp_path):
    checkpoint, arrays = Checkpoint(str(tmp_path)), {"a": np.arange(12.0).reshape(3, 4).T}
    checkpoint.save("part", arrays)
    np.testing.assert_equal(checkpoint.load("part"), arrays)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for damaged in (b"", whole[:-9], whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:]):
        path.write_bytes(damaged)
        assert checkpoint.load("part") is None


def test_for_a_model_at_a_url_the_work_waits_in_the_cache_folder(tmp_path, monkeypatch, capsys):
    dataset, out = copy_pairs("duts-train", 7, tmp_path / "set"), f"memory://{tmp_path.name}/model"
    recipe = TINY.changed(token_score={"min_steps": 2})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(fitting, "boost", lambda *_: 1 / 0)
        train(dataset, out, recipe=recipe, cluster=InProcess())
    assert list(tmp_path.glob("cache/**/*.safetensors"))
    assert train(dataset, out, recipe=recipe, cluster=InProcess()).model_id == load_model(out).id
    assert "0 computed, 7 already done" in capsys.readouterr().err
    assert not [path for path in tmp_path.glob("cache/**/*") if path.is_file()]
