import numpy as np
import pytest
from PIL import Image

from pictures import disc, saved, scene
from saliency_core.errors import UsageError
from saliency_core.models.harf import Trace
from saliency_core.models.loading import load_model
from saliency_core.regions.tree import Tree
from saliency_core.reports import explanation
from saliency_flows.cli.explain import command
from services import saliency

SIZE = (explanation.PANEL_SIDE, 320)


def shown(sheet, row, column):
    """The panel at a place in the picture of a photo shaped like SIZE."""
    left = explanation.MARGIN + column * (SIZE[0] + explanation.MARGIN)
    top = row * sheet.height // 3 + explanation.CAPTION_HEIGHT
    return np.asarray(sheet)[top : top + SIZE[1], left : left + SIZE[0]]


@pytest.fixture
def photo(tmp_path):
    scene(*SIZE).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_the_command_draws_the_photo_the_layers_their_cues_and_the_map(photo, tmp_path):
    done = saliency("explain", photo, "--model", "hs", "--out", tmp_path / "new" / "steps.png")
    assert done.stdout == ""
    sheet, model = Image.open(tmp_path / "new" / "steps.png"), load_model("hs")
    assert np.array_equal(shown(sheet, 0, 0), scene(*SIZE))
    assert np.array_equal(shown(sheet, 0, 2)[..., 0], np.rint(255 * model.predict(photo)))
    for column, layer in enumerate(model.trace(np.asarray(scene(*SIZE))).layers):
        assert np.median(shown(sheet, 1, column)[disc(*SIZE)], 0) == pytest.approx(
            (220, 40, 30), abs=3
        )
        cue = 255 * layer.cue_map / layer.cue_map.max()
        np.testing.assert_allclose(shown(sheet, 2, column)[..., 0], cue, atol=0.51)


def test_a_tree_is_cut_ever_more_coarsely_and_a_missing_token_score_is_left_out():
    leaves = np.tile(np.arange(6, dtype=np.int32).repeat(80), (320, 1))
    tree = Tree(leaves, np.array([6, 6, 7, 7, 8, 8, 9, 9, 10, 10, 10], np.int32))
    scores = leaves / np.float32(5)
    trace = Trace(np.dstack([50 * leaves] * 3).astype(np.uint8), tree, None, scores, 1 - scores)
    overview, cuts, (leaf_scores,) = explanation.harf_panels(trace)
    assert [cut.caption.split(": ")[1] for cut in cuts] == ["6 regions", "6 regions", "4 regions"]
    assert cuts[-1].picture[0, 40::80, 0].tolist() == [25, 25, 125, 125, 200, 250]
    assert leaf_scores.picture[0, 40::80, 0].tolist() == [0, 51, 102, 153, 204, 255]
    assert np.array_equal(overview[-1].picture, 255 - leaf_scores.picture)


@pytest.mark.parametrize("shape", [(1, 1), (3, 9000), (9000, 3), (1500, 2000)])
def test_any_photo_gives_a_picture_of_bounded_size(shape):
    sheet = explanation.explain(load_model("hs"), np.full((*shape, 3), 90, np.uint8))
    assert explanation.CAPTION_HEIGHT < min(sheet.size) <= max(sheet.size) < 1600


@pytest.mark.parametrize(("name", "kind"), [("a.JPG", "JPEG"), ("a.webp", "WEBP")])
def test_the_suffix_chooses_the_format(photo, tmp_path, name, kind):
    command(str(photo), str(tmp_path / name), "hs")
    assert Image.open(tmp_path / name).format == kind


@pytest.mark.parametrize(
    ("source", "out", "cause"),
    [
        ("photo.png", "steps.pdf", "ends in one of"),
        ("photo.png", "folder.png", "must name a file"),
        ("photo.png", "photo.png", "overwrite the photo"),
        ("link.png", "folder.png/../photo.png", "overwrite the photo"),
        ("absent.png", "steps.png", "absent.png"),
        ("folder.png", "steps.png", "is a folder"),
        ("cut.jpg", "steps.png", "cut.jpg: "),
    ],
)
def test_wrong_usage_is_refused_and_nothing_changes(photo, tmp_path, source, out, cause):
    (tmp_path / "folder.png").mkdir()
    (tmp_path / "link.png").symlink_to(photo)
    (tmp_path / "cut.jpg").write_bytes(saved(scene(), "JPEG")[:200])
    before = sorted(tmp_path.rglob("*")), photo.read_bytes()
    with pytest.raises(UsageError, match=cause):
        command(str(tmp_path / source), str(tmp_path / out), "hs")
    assert (sorted(tmp_path.rglob("*")), photo.read_bytes()) == before
