import re

import numpy as np
import pyarrow.parquet as pq
import pytest

from pictures import disc, saved, scene, write_files
from saliency_core.errors import UsageError
from saliency_core.inputs.photos import Photo
from saliency_core.models.base import Prediction
from saliency_core.rendering.options import OutputOptions
from saliency_core.rendering.pictures import render_photo
from saliency_core.rendering.results import Located, failed_row, to_table
from saliency_core.reports.predict_report import predict_report

PREDICTION = Prediction(disc().astype(np.float32), 0.9)
ROW, FILES, _ = render_photo(
    {"path": "x.png", "model": "m"}, "x", Photo(np.asarray(scene())), PREDICTION, OutputOptions()
)


def report(folder, rows, version=b"1"):
    write_files(folder, FILES | {"photo.png": saved(scene())})
    (folder / "results").mkdir()
    table = to_table(rows).replace_schema_metadata({"saliency_format_version": version})
    pq.write_table(table, folder / "results" / "results.parquet")

    def locate(rows):
        maps = {row["path"]: {"map": str(folder / row["map"])} for row in rows if row["map"]}
        photo = str(folder / "photo.png")
        return {row["path"]: Located("", photo, "", maps.get(row["path"], {})) for row in rows}

    return predict_report(folder, locate).decode()


def cards(page):
    return dict(re.findall(r'class="card" id="(\w+)"><b>([\d,]+)<', page))


def doubtful(page):
    return re.findall(r"<figcaption>(\w+)", page.split("<h2>Doubtful")[1].split("<h2>")[0])


def test_the_least_confident_are_shown_however_confident_they_are(tmp_path):
    rows = [ROW | {"path": f"p{n}", "confidence": 0.99 - n / 1000} for n in range(54)]
    rows[53]["corrected"] = True
    assert doubtful(report(tmp_path, rows)) == [f"p{n}" for n in range(52, 40, -1)]


def test_a_large_run_gives_right_counts_in_a_small_page(tmp_path):
    rows = [ROW | {"path": f"good{number}.png"} for number in range(20_000)]
    rows += [ROW | {"path": f"poor{n}.png", "confidence": n / 100} for n in range(50)]
    rows += [ROW | {"status": "filtered", "map": None, "touches_border": True}] * 3
    rows += [failed_row(f"cut{n}.jpg", f"Truncated or damaged: {n} left.", "m") for n in range(900)]
    rows += [failed_row(f"{n}.jpg", f"Cannot read s3://b/{n}.jpg: gone.", "m") for n in range(7)]
    page = report(tmp_path, rows)
    assert cards(page) == {
        **{"inputs": "20,960", "ok": "20,050", "filtered": "3", "failed": "907"},
        **{"empty": "0", "border": "3"},
    }
    assert re.findall(r"<h3>(.*): (\d+)</h3>", page) == [
        *(("Truncated or damaged", "900"), ("Cannot be read", "7"))
    ]
    confidence = page[page.index("<h3>Confidence") : page.index("<h3>Objects")]
    assert re.findall(r'"number">([\d,]+)<', confidence) == ["10"] * 5 + ["0"] * 4 + ["20,003"]
    assert re.findall(r"poor(\d+)", page) == [str(number) for number in range(12)]
    assert page.count("<img") == 48
    assert len(page) < 200_000


def test_without_confidence_odd_subjects_are_doubtful(tmp_path):
    oddities = {"fine": {}, "tiny": {"salient_share": 0.0}, "scattered": {"objects": 9}}
    rows = [ROW | {"path": name, "confidence": None} | odd for name, odd in oddities.items()]
    page = report(tmp_path, rows)
    assert doubtful(page) == ["tiny", "scattered"]
    assert "<h3>Confidence" not in page


def test_names_stay_text(tmp_path):
    name = '"><script>alert(1)</script>'
    page = report(tmp_path, [ROW | {"path": name, "model": name}, failed_row(name, name, "m")])
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 5


def test_a_run_of_failures_alone_and_a_missing_picture(tmp_path):
    assert cards(report(tmp_path / "a", [failed_row("x", "Empty file: 0.", "m")]))["failed"] == "1"
    assert report(tmp_path / "b", [ROW | {"map": "maps/gone.png"}]).count("<img") == 1


def test_newer_results_are_refused(tmp_path):
    with pytest.raises(UsageError, match="upgrade"):
        report(tmp_path, [ROW], version=b"2")
