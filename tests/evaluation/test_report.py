import base64
import html
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from saliency_core.reports.evaluation_report import (
    BEST,
    ERROR_COLOURS,
    WORST,
    evaluation_report,
    example_pictures,
)
from saliency_flows.compare import compare
from scoring import evaluated, save, write_pairs
from support import require

SCRIPT = "<script>alert(1)<!--"
NAMES = [SCRIPT, '"><img src=x onerror=alert(1)>', "=SUM(1)", "写真 é", "w" * 200]

# A frame gives any width, which a headless window does not.
PROBE = """<!doctype html><meta charset="utf-8"><body><script>
onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scripts: page.querySelectorAll("script, [onerror]").length,
    pictures: [...page.images].map(image => image.naturalWidth > 0 && image.width > 30),
    external: [...page.querySelectorAll("[src], [href]")]
      .filter(node => !(node.src || node.href).startsWith("data:")).length,
    text: page.body.innerText,
  }));
  document.body.innerHTML = "<pre></pre>";
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


def in_chromium(pages, widths, folder):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    require(browser, "needs Chromium")
    frames = (
        f'<iframe width="{width}" height="900" srcdoc="{html.escape(page.read_text())}"></iframe>'
        for page in pages
        for width in widths
    )
    (folder / "probe.html").write_text(PROBE + "".join(frames))
    options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={folder}/profile"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, *options, *offline, "--dump-dom", (folder / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom, re.DOTALL)[1]))


def test_reports_show_names_as_text_and_fit_wide_and_narrow_screens(tmp_path):
    maps, masks = write_pairs(tmp_path, NAMES)
    first = evaluated(maps, masks, tmp_path / "one", images=maps, method=SCRIPT, dataset="d" * 90)
    second = evaluated(maps, masks, tmp_path / "two", method="m" * 90, dataset="d" * 90)
    third = evaluated(maps, masks, tmp_path / "three", method=SCRIPT, dataset="second set")
    compare([tmp_path / name for name in ("one", "two", "three")], tmp_path / "compared")
    (tmp_path / "run.html").write_text(evaluation_report([second, third], notes=[SCRIPT]))
    pages = [tmp_path / name for name in ("one/report.html", "run.html", "compared/report.html")]

    seen = in_chromium(pages, (1280, 360), tmp_path)
    for page in seen:
        assert (page["overflow"], page["scripts"], page["external"]) == (0, 0, 0)
        assert all(page["pictures"])
        assert SCRIPT in page["text"]
        assert f"{first.figures['max_f']:.3f}" in page["text"]
    assert [len(page["pictures"]) for page in seen[::2]] == [2 + 5 * 4, 2 + 2 * 5 * 3, 1 + 2 * 2]
    for expected in (*NAMES, "Object size", "Border", "Worst photos", "Best photos"):
        assert expected in seen[0]["text"]
    assert "second set in detail" in seen[2]["text"]
    assert "Differences from" in seen[4]["text"]


def test_the_report_shows_the_extremes_and_does_not_grow_with_the_dataset(tmp_path):
    sizes = []
    for count in (20, 200):
        maps, masks = write_pairs(tmp_path, [str(number) for number in range(count)])
        shutil.copy(masks / "3.png", maps / "3.png")
        save(maps / "5.png", 255 - np.asarray(Image.open(masks / "5.png")))
        evaluation = evaluated(maps, masks, tmp_path / "out")
        assert (evaluation.worst[0].name, evaluation.best[0].name) == ("5", "3")
        assert (len(evaluation.worst), len(evaluation.best)) == (WORST, BEST)
        sizes.append((tmp_path / "out" / "report.html").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


def test_errors_are_coloured_as_the_key_says_in_a_small_picture():
    saliency, mask = np.full((1000, 1000), 10, np.uint8), np.zeros((1000, 1000), bool)
    saliency[:500], mask[:, :500] = 90, True
    uri = example_pictures(saliency, mask, None)["errors"]
    errors = np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))))
    assert errors.shape == (220, 220, 3)
    corners = {"found": (50, 50), "missed": (170, 50), "false alarm": (50, 170)}
    for meaning, place in corners.items():
        assert errors[place].tolist() == pytest.approx(ERROR_COLOURS[meaning], abs=6)
    assert errors[170, 170].min() > 250


def test_an_unreadable_photo_costs_only_its_thumbnail(tmp_path):
    maps, masks = write_pairs(tmp_path, "ab")
    photos = shutil.copytree(maps, tmp_path / "photos")
    (photos / "a.png").write_bytes(b"")
    evaluation = evaluated(maps, masks, tmp_path / "out", images=photos)
    shown = {each.name: "photo" in each.pictures for each in evaluation.worst + evaluation.best}
    assert (evaluation.images, shown) == (2, {"a": False, "b": True})
