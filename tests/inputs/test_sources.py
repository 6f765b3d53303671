import os
import tracemalloc
from itertools import islice

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pictures import saved, scene, write_files
from saliency_core.errors import UsageError
from saliency_core.inputs.sources import find_corpus
from saliency_core.io import files
from saliency_core.io.lease import STATE_FOLDER


def list_inputs(source, out=None):
    return find_corpus(source, out).entries(out and str(out))


def names(source, out=None):
    return [entry.name for entry in list_inputs(source, out) if not entry.output_folder]


def test_any_name_in_any_folder(tmp_path):
    photos = [
        "a/x.jpg",
        "b/c/x.JPG",
        "my photo (1) [2].v2.Jpeg",
        "x.png",
        "猫 кот.webp",
        ".dot.jpg",
    ]
    entries = list(list_inputs(write_files(tmp_path / "trip [2020]", photos)))
    assert [entry.name for entry in entries] == sorted(photos)
    for entry in entries:
        assert (entry.size, entry.stamp) == files.stat(entry.url)[2:4]


def test_clutter_is_passed_over_and_other_pictures_are_not(tmp_path):
    clutter = [".DS_Store", "._x.jpg", "Thumbs.db", "x.xmp", "x.jpg.json", "x.txt", "x.AAE"]
    clutter += ["__MACOSX/x.jpg", "@eaDir/x.jpg/THUMB.jpg", ".thumbnails/x.png", "x.jpg.part"]
    pictures = ["download", "raw.CR2", "scan.dat", "vector.svg", "x.jpg", "y.jxl"]
    write_files(tmp_path, clutter + pictures)
    write_files(tmp_path, {"LICENSE": b"words", "empty": b"", "tool.py": b"BMI = 1"})
    assert names(tmp_path) == pictures


def test_a_name_that_is_not_utf8_is_spelt_out(tmp_path):
    write_files(tmp_path, [os.fsdecode(b"caf\xe9.jpg")])
    (entry,) = list_inputs(tmp_path)
    assert entry.name == "caf%E9.jpg"
    assert os.fsencode(entry.url).endswith(b"caf\xe9.jpg")


def test_one_file_even_if_it_looks_like_a_glob(tmp_path):
    write_files(tmp_path, ["x[1].jpg", "x1.jpg"])
    assert names(tmp_path / "x[1].jpg") == ["x[1].jpg"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jpg", ["top.jpg"]),
        ("*/*.jpg", ["a/x.jpg", "b/z.JPG"]),
        ("**/*.jpg", ["a/deep/y.jpg", "a/x.jpg", "b/z.JPG", "top.jpg"]),
        ("a/?.*", ["x.jpg", "x.png"]),
        ("[b-c]", ["b/z.JPG"]),
    ],
)
def test_globs(tmp_path, pattern, expected):
    photos = ["top.jpg", "._top.jpg", "a/x.jpg", "a/x.png", "a/deep/y.jpg", "b/z.JPG"]
    assert names(f"{write_files(tmp_path / 'set [1]', photos)}/{pattern}") == expected


def test_tars_are_listed_unopened(tmp_path):
    write_files(tmp_path, dict.fromkeys(["008.tar", "009.tar", "009.parquet", "x.tar.gz"], b"?"))
    assert [entry.name for entry in list_inputs(tmp_path) if entry.is_tar] == names(tmp_path)
    assert names(tmp_path) == ["008.tar", "009.tar", "x.tar.gz"]
    found = [(entry.name, entry.size) for entry in list_inputs(f"{tmp_path}/{{009..010}}.tar")]
    assert found == [("009.tar", 1), ("010.tar", 0)]


LISTED = ["a/x.jpg", "é, b.jpg"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "a/x.jpg\né, b.jpg"),
        ("list.txt", '\ufeff# holiday\r\n a\\x.jpg \r\n\r\n"é, b.jpg"\r\n./a/x.jpg\r\n'),
        ("list.txt", "ROOT/a/x.jpg\nfile://ROOT/é, b.jpg\nROOT/a/._x.jpg\nROOT/.DS_Store\n"),
        ("list.csv", 'id,Image Path,caption\n1,a/x.jpg,"two\nlines"\n,,\n2,"é, b.jpg",y\n'),
        ("list.csv", "\ufeffid;path\r\n1;a/x.jpg\r\n2;é, b.jpg\r\n"),
        ("list.csv", "sep=;\nMy photos, 2024\n\nid;file\n1;a/x.jpg\n2;é, b.jpg\n"),
        ("list.CSV", 'a/x.jpg,cat\n"é, b.jpg",dog\n'),
        ("list.csv", 'anything\na/x.jpg\n"é, b.jpg"\n'),
        ("list.csv", 'url,path\nhttp://localhost/1,a/x.jpg\nhttp://localhost/2,"é, b.jpg"\n'),
        ("list.tsv", "url\tcaption\na/x.jpg\tone, two, three\né, b.jpg\tfour\n"),
    ],
)
def test_lists_as_people_save_them(tmp_path, name, text):
    write_files(tmp_path, LISTED)
    (tmp_path / name).write_bytes(text.replace("ROOT", str(tmp_path)).encode())
    assert list(dict.fromkeys(list_inputs(tmp_path / name))) == list(list_inputs(tmp_path))


def test_a_parquet_list(tmp_path):
    write_files(tmp_path, LISTED)
    pq.write_table(pa.table({"id": [1, 2], "path": LISTED}), tmp_path / "list.parquet")
    assert list(list_inputs(tmp_path / "list.parquet")) == list(list_inputs(tmp_path))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("list.txt", "a.jpg".encode("utf-16-le"), "not UTF-8"),
        ("list.txt", b"\n\n", "no photos"),
        ("list.csv", b"", "no photos"),
        ("list.csv", b"id,size\n1,2\n", r"columns \(id, size\)"),
        ("list.csv", b"id,path\n1,a.jpg\n2\n", "line 3 has no path"),
        ("list.csv", b"path\na,b.jpg\n", "line 2"),
        ("list.parquet", b"not a table", "Cannot read the list"),
    ],
)
def test_an_unusable_list_says_why(tmp_path, name, data, cause):
    with pytest.raises(UsageError, match=cause):
        names(write_files(tmp_path, {name: data}) / name)


def test_a_list_is_read_lazily(tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"{number}.jpg\n" for number in range(300_000)))
    tracemalloc.start()
    first = list(islice(list_inputs(tmp_path / "list.txt"), 3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [entry.name for entry in first] == ["0.jpg", "1.jpg", "2.jpg"]
    assert peak < 8_000_000


def test_folders_globs_and_lists_on_a_url(tmp_path):
    root = f"memory://{tmp_path.name}"
    memory = fsspec.filesystem("memory")
    memory.pipe({f"{root}/{name}": saved(scene()) for name in ("a/x.png", "y.png")})
    memory.pipe(f"{root}/list.txt", f"a/x.png\n{root}/y.png".encode())
    for source in (root, f"{root}/**/*.png", f"{root}/list.txt"):
        assert sorted(names(source)) == ["a/x.png", "y.png"]


@pytest.mark.parametrize("out", ["out", "."])
def test_files_among_outputs_are_marked(tmp_path, out):
    corpus = write_files(tmp_path / "corpus", ["a/maps/city.jpg", "x.jpg"])
    write_files(corpus, [f"{out}/maps/x.png", f"{out}/crops/x.jpg", f"{out}/tars/0.tar"])
    write_files(corpus, ["old/cutouts/x.png", f"old/{STATE_FOLDER}/state"])
    (tmp_path / "link").symlink_to(corpus)
    (corpus / "list.txt").write_text(f"a/maps/city.jpg\nx.jpg\n{out}/maps/x.png")
    for source in (corpus, f"{corpus}/**/*", corpus / "list.txt", tmp_path / "link"):
        assert names(source, corpus / out) == ["a/maps/city.jpg", "x.jpg"]


def test_earlier_outputs_can_be_asked_for_but_not_this_runs(tmp_path):
    write_files(tmp_path, ["old/crops/x.jpg", f"old/{STATE_FOLDER}/state"])
    assert names(tmp_path / "old/crops", tmp_path / "new") == ["x.jpg"]
    with pytest.raises(UsageError, match="another --out"):
        list_inputs(tmp_path / "old/crops", tmp_path / "old")


@pytest.mark.parametrize(
    ("source", "cause"), [("gone", "no file or folder"), (".", "no photos"), ("*.png", "no photos")]
)
def test_nothing_to_do_is_an_error(tmp_path, source, cause):
    with pytest.raises(UsageError, match=cause):
        names(write_files(tmp_path, ["notes.txt"]) / source)
