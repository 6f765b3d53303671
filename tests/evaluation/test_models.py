"""`saliency test`, and the forms of datasets through the commands."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from packed import FORMS, as_coco, as_parquet, as_tars, loose_pairs
from saliency_core.reports.evaluation_files import read_evaluation
from saliency_flows import Cluster, predict, test
from saliency_flows.compare import compare
from scoring import evaluated
from services import saliency
from support import copy_pairs

RELEASED = Path(__file__).parents[1] / "released" / "format-1"


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    """Three real pairs, and the figures of `hs` by way of its maps."""
    dataset = copy_pairs("duts-val", 3, tmp_path_factory.mktemp("data") / "loose")
    predict(dataset / "images", out := dataset.with_name("predicted"), model="hs")
    return dataset, out, evaluated(out, dataset).figures


def test_one_command_scores_every_model_on_every_dataset_and_resumes(tmp_path, loose):
    dataset, _, expected = loose
    datasets = [form(dataset, tmp_path / form.__name__) for form in (as_tars, as_coco)]
    out = tmp_path / "out"
    given = ["test", *datasets, "--model=hs", "--model=default", "--by=side", "--out", out]
    first = saliency(*given)
    assert first.stdout.count("vs hs") == 2
    for each in datasets:
        found = read_evaluation(out / "evaluations" / "hs" / each.name)
        assert found.figures["s_measure"] == pytest.approx(expected["s_measure"], abs=1e-3)
        assert {key: x.images for key, x in found.by_value.items()} == {"0": 2, "1": 1}
    assert {path.name for path in out.rglob("*.png")} == {
        "maps-1-as_tars.png",
        "maps-2-as_coco.png",
    }
    assert Image.open(out / "maps-1-as_tars.png").width == 4 * 224
    table = (out / "table.csv").read_bytes()

    again = saliency(*given)
    assert again.stderr.count("Scored 0 pairs, and kept the scores of 3") == 4
    assert "Testing" not in again.stderr
    assert "Drawing" not in again.stderr
    assert (again.stdout, (out / "table.csv").read_bytes()) == (first.stdout, table)


def test_a_bad_pair_is_named_and_the_rest_scored(tmp_path, loose):
    dataset = shutil.copytree(loose[0], tmp_path / "set")
    Image.new("L", (9, 8)).save(mask := min((dataset / "masks").iterdir()))
    summary = test(as_parquet(dataset, tmp_path / "rows"), tmp_path / "out", models="hs")
    assert summary.evaluations[0].images == 2
    ((name, cause),) = summary.failures
    assert name == f"rows/{mask.stem}"
    assert cause.startswith("Mask of another size: it is 9x8")


@pytest.mark.parametrize("form", [lambda dataset, _: dataset, *FORMS])
def test_masks_may_be_in_any_form_and_bring_their_photos(tmp_path, loose, form):
    dataset, maps, expected = loose
    found = evaluated(maps, form(dataset, tmp_path / "set"), tmp_path / "out")
    for key in ("max_f", "s_measure", "boundary_iou"):
        assert found.figures[key] == expected[key]
    assert list(found.worst[0].pictures) == ["photo", "map", "mask", "errors"]


def test_our_own_tars_are_maps_and_keep_the_datasets_masks(tmp_path, loose):
    tars, out = as_tars(loose[0], tmp_path / "shards"), tmp_path / "out"
    saliency("predict", tars, "--out", out, "--model=hs", "--save=map,mask")
    printed = json.loads(saliency("evaluate", out, tars, "--json", "--by=shard").stdout)
    assert {key: printed[key] for key in loose[2]} == loose[2]
    assert printed["method"].startswith("hs-")
    assert set(printed["by_value"]) == {"00000", "00001"}
    assert evaluated(out / "tars", out / "tars").figures == loose[2]


def test_our_own_parquet_is_maps_for_rows_that_have_no_paths(tmp_path, loose):
    photos, masks = (
        [x.read_bytes() for x in side] for side in zip(*loose_pairs(loose[0]), strict=True)
    )
    pq.write_table(
        pa.table({"jpg": photos, "label": masks, "id": [7, 8, 9]}), rows := tmp_path / "a.parquet"
    )
    with Cluster(workers=1) as cluster:
        predict(
            rows,
            out := tmp_path / "out",
            model="hs",
            options={"save": ["map", "mask"]},
            cluster=cluster,
        )
    assert evaluated(out, rows).figures == loose[2]
    assert evaluated(out, out / "parquet").figures == loose[2]


def test_compare_renames_and_draws_only_the_maps_that_were_scored(tmp_path, loose):
    dataset, maps, _ = loose
    truth = shutil.copytree(dataset / "masks", tmp_path / "truth")
    folders = [tmp_path / "a", tmp_path / "b"]
    for source, folder in zip((maps, truth), folders, strict=True):
        evaluated(source, dataset, folder, method="same")
    names = [f"--rename={folders[0]}=HS", f"--rename={folders[1]}=Truth"]
    done = saliency("compare", *folders, *names, "--out", out := tmp_path / "out")
    assert "vs HS" in done.stdout
    with Image.open(out / "maps-1-loose.png") as figure:
        mask, hs, same = (figure.crop((224 * n, 30, 224 * n + 224, 140)) for n in (1, 2, 3))
        assert mask.tobytes() != hs.tobytes()
        assert figure.width == 4 * 224
        assert same.convert("L").getextrema() == (0, 255)

    Image.new("L", (9, 9)).save(min(truth.iterdir()))
    assert "leaves out Truth" in saliency("compare", *folders, *names, "--out", out).stderr
    assert not list(out.glob("*.png"))
    assert (
        "no x to rename"
        in saliency("compare", out / "../a", "--rename=x=y", "--out", out, status=2).stderr
    )


def test_a_released_evaluation_compares_in_the_measures_that_it_has(tmp_path):
    old = read_evaluation(RELEASED / "evaluation")
    new = evaluated(
        RELEASED / "inputs/test/masks",
        RELEASED / "inputs/test",
        tmp_path / "new",
        method="new",
        dataset=old.dataset,
        allow_missing=True,
    )
    table = compare(
        [RELEASED / "evaluation", tmp_path / "new"], tmp_path / "out", metrics=["sad", "mae"]
    )
    assert [cell.value for cell in table.row(old.method)] == [None, old.figures["mae"]]
    ((sad, mae),) = table.against_baseline().values()
    assert (sad, mae.value) == (None, new.figures["mae"] - old.figures["mae"])
    assert "has no sad" in (tmp_path / "out" / "table.md").read_text()
