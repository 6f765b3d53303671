"""Corrections are people's work: they are found, used as they are, and never undone unasked."""

import json
import shutil
from importlib import import_module

import numpy as np
import pytest
from PIL import Image, ImageFilter

from corpora import InProcess, identities, outputs, photo, put, rows, tar_of
from packed import as_coco
from pictures import disc, members_of, opened, saved
from saliency_core.errors import UsageError
from saliency_core.models.shipped import folder_of
from saliency_flows.review import review

predict = import_module("saliency_flows.predict").predict
HARD = disc(120, 96) * np.uint8(255)
SOFT = np.asarray(Image.fromarray(HARD).filter(ImageFilter.GaussianBlur(3)))


@pytest.fixture
def corpus(tmp_path):
    samples = tar_of({"One.jpg": photo(3), "two.jpg": photo(4)})
    return put(tmp_path / "corpus", {"a.jpg": photo(1), "d/B.JPG": photo(2), "t.tar": samples})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(corpus, out):
    def run(model="hs", save="cutout", **given):
        options = {"save": save}
        return predict(corpus, out, cluster=InProcess(), model=model, options=options, **given)

    return run


def alphas(out):
    pictures = outputs(out)
    pictures |= members_of(pictures.pop("tars/t.tar"))
    return {x: np.asarray(opened(y))[..., 3] for x, y in pictures.items() if "cutout" in x}


def corrected(out):
    return sorted(path for path, row in rows(out).items() if row["corrected"])


def test_a_correction_is_the_opacity_of_the_cut_out(run, out, tmp_path):
    run(corrections=put(tmp_path / "fix", {"a.png": saved(SOFT), "t/two.png": saved(SOFT)}))
    assert np.array_equal(alphas(out)["cutouts/a.png"], SOFT)
    assert np.array_equal(alphas(out)["two.cutout.png"], SOFT)


@pytest.mark.parametrize("model", ["hs", "fast"])
def test_approving_the_masks_of_a_review_keeps_the_models_edges(run, out, tmp_path, model):
    run(model)
    before = alphas(out)
    review(out, tmp_path / "review", count=9)
    assert run(model, corrections=tmp_path / "review").rendered == 4
    assert len(corrected(out)) == 4
    assert any(len(np.unique(alpha)) > 2 for alpha in before.values())
    for name, alpha in alphas(out).items():
        assert np.array_equal(alpha, before[name]), name


@pytest.mark.parametrize(
    "names",
    [("a.jpg.png", "d/B.JPG.png", "t/One.jpg.png"), ("A.PNG", "D/b.png", "T/one.png")],
    ids=["with the photo's suffix", "in another case"],
)
def test_corrections_are_found_by_other_spellings(run, out, tmp_path, names):
    run(corrections=put(tmp_path / "fix", dict.fromkeys(names, saved(HARD))))
    assert corrected(out) == ["a.jpg", "d/B.JPG", "t.tar/One.jpg"]


def test_the_most_exact_name_wins_and_a_tie_is_refused(run, corpus, out, tmp_path):
    put(corpus, {"xy.jpg": photo(5), "XY.jpg": photo(6)})
    run(corrections=put(tmp_path / "fix", {"XY.png": saved(HARD)}))
    assert corrected(out) == ["XY.jpg"]
    with pytest.raises(UsageError, match=r"could be for XY\.jpg or xy\.jpg"):
        run(corrections=put(tmp_path / "tie", {"Xy.png": saved(HARD)}))
    for twice in (("a.png", "a.jpg.png"), ("t/two.png", "t/TWO.png")):
        shutil.rmtree(tmp_path / "fix")
        with pytest.raises(UsageError, match="are for one photo"):
            run(corrections=put(tmp_path / "fix", dict.fromkeys(twice, saved(HARD))))


@pytest.mark.parametrize("given", ["", "annotations/instances_default.json"])
def test_a_coco_export_corrects_the_photos_that_it_outlines(run, corpus, out, tmp_path, given):
    put(corpus, {"a.png": photo(7, "PNG")})
    put(tmp_path / "set", {"images/a.png": photo(7, "PNG"), "masks/a.png": saved(HARD)})
    run(corrections=as_coco(tmp_path / "set", corpus / "export") / given)
    assert corrected(out) == ["a.png"]
    assert len(rows(out)) == 5
    assert np.array_equal(alphas(out)["cutouts/a.png.png"], HARD)


def test_a_folder_remembers_its_model_and_its_corrections(run, out, tmp_path, capsys):
    fix = put(tmp_path / "fix", {"a.png": saved(HARD)})
    run(corrections=fix)
    before = identities(out)
    assert run(model=None).reused == 4
    said = capsys.readouterr().err
    assert f"Using the corrections in {fix}" in said
    assert "Using the model hs" in said

    moved = fix.rename(tmp_path / "moved")
    with pytest.raises(UsageError, match="no longer there"):
        run()
    assert identities(out) == before
    run(corrections=moved)
    assert corrected(out) == ["a.jpg"]

    assert run(corrections="none").pictures_replaced == 1
    assert run().reused == 4
    assert corrected(out) == []


def test_a_remembered_model_that_has_gone_is_named(run, tmp_path):
    model = shutil.copytree(folder_of("fast"), tmp_path / "mine")
    first = run(model, "none")
    assert run(None, "none").model_id == first.model_id
    shutil.rmtree(model)
    with pytest.raises(UsageError, match="mine, which is no longer there"):
        run(None)


def test_corrections_from_before_folders_remembered_them_are_not_undone(run, out, tmp_path):
    run(corrections=put(tmp_path / "fix", {"a.png": saved(HARD)}))
    history = json.loads((file := out / ".saliency/history.json").read_text())
    del history["model"], history["corrections"]
    file.write_text(json.dumps(history))
    with pytest.raises(UsageError, match="does not know where their corrections are"):
        run(None)
    assert run(None, corrections=tmp_path / "fix").reused == 4


def test_the_summary_counts_what_was_replaced_and_deleted(run, corpus, tmp_path):
    assert "Existing" not in run(save="map,mask").describe()
    fix = put(tmp_path / "fix", {"a.png": saved(HARD), "t/two.png": saved(HARD)})
    said = run(save="mask", corrections=fix).describe()
    assert "Existing pictures: 1 replaced, 1 deleted." in said  # the map is no longer true
    assert "Existing archives of pictures: 1 replaced, 0 deleted." in said
    (corpus / "d/B.JPG").unlink()
    assert "0 replaced, 2 deleted" in run(save="mask", prune=True).describe()
