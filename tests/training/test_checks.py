"""What stops a training before it starts."""

import shutil

import numpy as np
import pytest
from PIL import Image

from corpora import InProcess
from saliency_core.errors import UsageError
from saliency_core.inputs.labels import Labels
from saliency_core.inputs.mask_checks import check_masks
from saliency_core.inputs.pairs import find_pairs
from saliency_core.models.extraction import Extractor
from saliency_flows.train import train
from services import saliency
from support import copy_pairs, shared


def changed(folder, change, name="duts-train", every=1):
    for path in sorted((copy_pairs(name, 12, folder) / "masks").iterdir())[::every]:
        Image.fromarray(change(np.asarray(Image.open(path).convert("L")))).save(path)
    return folder


def test_the_commands_stop_before_any_work_and_say_what_looks_wrong(tmp_path):
    good, out = changed(tmp_path / "good", np.copy), tmp_path / "new" / "out"
    white = changed(tmp_path / "white", lambda mask: mask | 255)
    inverted = changed(tmp_path / "inverted", np.invert)
    for arguments, message in [
        (("train", "--images", good / "masks", "--masks", good / "images"), "look swapped"),
        (("train", white), "are all white"),
        (("train", good, "--val", inverted), "look inverted"),
        (("reproduce", "--train", inverted, "--test", good), "look inverted"),
    ]:
        said = saliency(*arguments, "--out", out, status=2).stderr
        assert message in " ".join(said.split())
        assert "--unusual-masks" in said
        assert not out.parent.exists()


@pytest.mark.parametrize("name", ["duts-train", "duts-val", "flowers", "people", "cars", "mattes"])
def test_real_sets_pass_and_their_opposites_do_not(name):
    pairing = find_pairs(shared(name))
    check_masks(pairing.pairs)
    with pytest.raises(UsageError, match="look inverted"):
        check_masks(pairing.labelled(Labels.parse("0-128")).pairs)
    with pytest.raises(UsageError, match="look swapped"):
        check_masks([pair._replace(image=pair.mask, mask=pair.image) for pair in pairing.pairs])


@pytest.mark.parametrize(
    ("change", "every", "message"),
    [
        (np.invert, 3, "4 of 12 masks .* look inverted"),
        (np.zeros_like, 1, "are empty"),
        (lambda mask: 2 - (mask > 128).astype(np.uint8), 1, "1, 2, with no 0.*--foreground"),
    ],
)
def test_other_mistakes(tmp_path, change, every, message):
    with pytest.raises(UsageError, match=message):
        check_masks(find_pairs(changed(tmp_path, change, every=every)).pairs)


def test_an_unwritable_destination_is_found_first(tmp_path):
    dataset = copy_pairs("duts-train", 8, tmp_path / "set")
    # A link to nowhere stops root too, as permissions would not.
    (tmp_path / "away").symlink_to(tmp_path / "unmounted" / "disk")
    said = saliency("train", dataset, "--out", tmp_path / "away" / "model", status=2).stderr
    assert "cannot be saved" in said
    assert "Extracting" not in said


def test_a_store_that_the_disk_cannot_hold_is_refused_and_nothing_is_left(tmp_path, monkeypatch):
    dataset, usage = copy_pairs("duts-train", 12, tmp_path / "set"), shutil.disk_usage(tmp_path)
    # The features take 19 MB, and the checkpoint 16 more.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=25_000_000))
    monkeypatch.setattr(Extractor, "prepare", lambda *_: pytest.fail("It extracted."))
    with pytest.raises(UsageError, match=r"25\.0 MB free, and this needs about 3\d\.\d MB"):
        train(dataset, tmp_path / "new" / "model", cluster=InProcess())
    assert not (tmp_path / "new").exists()
