"""One corpus never costs another its outputs, and an input that cannot be reached fails by name."""

import gzip
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from corpora import InProcess, identities, numbered, outputs, photo, put, rows, tar_of
from pictures import members_of, padded_sample, scene
from saliency_core.errors import UsageError
from saliency_flows.predict import predict
from services import BIN, Command, saliency
from support import require


def run(corpus, out, **options):
    return predict(corpus, out, cluster=InProcess(), **{"model": "hs"} | options)


def command(corpus, out, *more, **options):
    return saliency("predict", corpus, "--out", out, "--model", "hs", *more, **options).stderr


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def photos(tmp_path, out):
    """A corpus that `out` holds."""
    run(folder := put(tmp_path / "photos", numbered(3) | {"a/x.jpg": photo(3)}), out)
    return folder


def test_a_part_of_the_corpus_prunes_nothing(photos, out):
    before = identities(out)
    assert "--prune would delete" in command(photos / "a/x.jpg", out, "--prune", status=2)
    put(photos, {"some.txt": b"000.jpg\n001.jpg\n002.jpg"})
    for part in (photos / "a", photos / "000.jpg", f"{photos}/*.jpg", photos / "some.txt"):
        with pytest.raises(UsageError, match="--prune would delete"):
            run(part, out, prune=True)
    assert identities(out) == before

    run(photos / "a", out)
    run(photos / "a", out, prune=True)
    assert identities(out).items() > before.items()
    assert run(photos / "a", out, prune=True, replace=True).pruned == 4
    assert list(outputs(out)) == ["maps/x.png"]


def test_nothing_is_pruned_while_a_linked_folder_is_away(photos, out, tmp_path):
    (photos / "linked").symlink_to(put(tmp_path / "disk", {"y.jpg": photo(4)}))
    run(photos, out)
    before = identities(out)
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    said = command(photos, out, "--prune", status=3)
    assert "Nothing is pruned, because linked could not be listed" in said
    assert rows(out)["linked"]["error"].startswith("Cannot be listed")
    (tmp_path / "unmounted").rename(tmp_path / "disk")
    summary = run(photos, out, prune=True)
    assert (summary.computed, summary.failed, summary.absent, identities(out)) == (0, 0, 0, before)


def test_another_corpus_replaces_outputs_only_when_asked(photos, out, tmp_path):
    other = put(
        tmp_path / "card", {"000.jpg": photo(10), "001.jpg": photo(11), "new.jpg": photo(12)}
    )
    before = identities(out), rows(out)
    assert "another corpus, whose 000.jpg" in command(other, out, status=2)
    assert (identities(out), rows(out)) == before
    assert "has finished" in saliency("status", out).stdout
    assert "3 computed (1 added, 2 replaced)" in run(other, out, replace=True).describe()


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_corpus_that_moved_grew_and_was_edited_goes_on(photos, out, tmp_path, move):
    move(photos, moved := tmp_path / "moved")
    put(moved, {"000.jpg": photo(10), "new.jpg": photo(11)})
    (moved / "001.jpg").unlink()
    summary = run(moved, out, prune=True)
    assert (summary.computed, summary.replaced, summary.reused, summary.pruned) == (2, 1, 2, 1)
    put(moved, {name: photo(20 + number) for number, name in enumerate(rows(out))})
    assert run(moved, out).replaced == 4


def test_only_what_we_wrote_is_passed_over(tmp_path):
    theirs = {"x.jpg": photo(0), "crops/wheat.jpg": photo(1), "maps/city.jpg": photo(2)}
    library = put(tmp_path / "library", theirs)
    for _ in range(2):
        run(library, library, options={"save": ["map", "crop"]})
        assert set(rows(library)) == set(theirs)
    run(library, tmp_path / "elsewhere")
    assert set(rows(tmp_path / "elsewhere")) == set(theirs)


def test_listed_files_come_once_each_under_safe_names(tmp_path, out):
    put(
        tmp_path, {"p/x.jpg": photo(0), "lists/p/x.jpg": photo(1), "lists/cafe\u0301.jpg": photo(2)}
    )
    listed = [
        "p/x.jpg",
        "../p/x.jpg",
        f"{tmp_path}/p/x.jpg",
        "./p/x.jpg",
        "caf\xe9.jpg",
        "gone.jpg",
    ]
    put(tmp_path, {"lists/all.txt": "\n".join(listed).encode()})
    summary = run(tmp_path / "lists/all.txt", out)
    assert (summary.computed, [name for name, _ in summary.failures]) == (3, ["gone.jpg"])
    (renamed,) = set(rows(out)) - {"p/x.jpg", "caf\xe9.jpg", "gone.jpg"}
    assert renamed.startswith("p/x-")
    assert len(set(outputs(out).values())) == 3


def test_loose_files_of_img2dataset_lose_their_padding_as_in_its_tars(tmp_path, out):
    sample = padded_sample("000", scene(300, 150))
    run(put(tmp_path / "corpus", sample | {"a.tar": tar_of(sample)}), out)
    assert outputs(out)["maps/000.png"] == members_of(outputs(out)["tars/a.tar"])["000.map.png"]


def test_no_damaged_tar_loses_a_sample_unnoticed(tmp_path, out):
    def captioned(keys):
        return tar_of(
            {
                f"{k}.{end}": photo(k) if end == "jpg" else b"a cat"
                for k in keys
                for end in ("jpg", "txt")
            }
        )

    zeroed = bytearray(captioned(range(4)))
    zeroed[(header := zeroed.index(b"1.txt")) : header + 512] = bytes(512)
    bad_checksum = bytearray(gzip.compress(captioned(range(2))))
    bad_checksum[-8] ^= 1
    views = {"0.left.jpg": photo(0), "0.right.jpg": photo(1), "0.txt": b"two views"}
    corpus = {"zeroed.tar": zeroed, "crc.tar.gz": bad_checksum, "views.tar": tar_of(views)}
    corpus["joined.tar"] = captioned([0, 1]) + captioned([2, 3])
    command(put(tmp_path / "corpus", corpus), out, status=3)
    done = [path for path, row in rows(out).items() if row["status"] == "ok"]
    assert done == [
        *(f"joined.tar/{key}.jpg" for key in range(4)),
        *("views.tar/0.left.jpg", "views.tar/0.right.jpg"),
        *(f"zeroed.tar/{key}.jpg" for key in (0, 2, 3)),
    ]
    assert rows(out).keys() - set(done) == {"zeroed.tar", "crc.tar.gz"}
    assert members_of(outputs(out)["tars/views.tar"])["0.txt"] == b"two views"
    assert outputs(out)["tars/views.tar"].count(b"two views") == 1


def test_links_that_a_server_refuses_fail_by_name(tmp_path, out):
    class Answer(SimpleHTTPRequestHandler):
        def send_head(self):
            status = self.path[1:4]
            return self.send_error(int(status)) if status[0] == "4" else super().send_head()

    handler = partial(Answer, directory=put(tmp_path / "served", numbered(1)))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        links = [
            f"http://127.0.0.1:{server.server_port}/{name}.jpg" for name in ("400", "000", "410")
        ]
        put(tmp_path, {"links.txt": "\n".join(links).encode()})
        command(tmp_path / "links.txt", out, status=3)
        server.shutdown()
    assert {path[-7:]: row["status"] for path, row in rows(out).items()} == {
        **{"000.jpg": "ok", "400.jpg": "failed", "410.jpg": "failed"}
    }


def test_a_folder_that_may_not_be_read_fails_by_name(photos, out):
    (photos / "a").chmod(0)
    # Permissions bind root only once it has given up this right.
    bound = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    require(not bound or shutil.which("setpriv"), "needs setpriv")
    command(photos, out, "--prune", status=3, program=(*bound, BIN / "saliency"))
    assert [path for path, row in rows(out).items() if row["error"]] == ["a"]
    assert "maps/a/x.png" in outputs(out)


def test_a_new_model_behind_a_shipped_name_keeps_finished_photos(photos, out, monkeypatch, capsys):
    from saliency_core.models.hs import Choices, HierarchicalSaliency

    first = rows(out)["000.jpg"]["model"]
    for module in ("saliency_flows.predict", "saliency_core.models.loading"):
        monkeypatch.setattr(
            sys.modules[module],
            "load_model",
            lambda *_: HierarchicalSaliency(Choices(black_level=0)),
        )
    put(photos, {"new.jpg": photo(10)})
    assert [run(photos, out).computed for _ in range(2)] == [1, 0]
    assert capsys.readouterr().err.count("--on-model-change redo computes them again") == 1
    assert [row["model"] == first for row in rows(out).values()] == [True] * 4 + [False]
    assert run(photos, out, on_model_change="redo").computed == 4


@pytest.mark.parametrize("stream", ["closed", "a pipe without a reader"])
def test_nobody_need_read_the_messages(tmp_path, out, stream):
    arguments = [
        BIN / "saliency",
        "predict",
        put(tmp_path / "c", numbered(1)),
        "--out",
        out,
        "--model",
        "hs",
    ]
    if stream == "closed":
        arguments = ["sh", "-c", 'exec "$@" 2>&-', "sh", *arguments]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert (process.returncode, rows(out)["000.jpg"]["status"]) == (0, "ok")


def test_names_mean_the_same_under_an_ascii_locale(tmp_path, out):
    put(tmp_path, {"写真/é.jpg": photo(0), "list.txt": "写真/é.jpg".encode()})
    command(
        tmp_path / "list.txt",
        out,
        env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    )
    assert list(outputs(out)) == ["maps/写真/é.png"]


def test_a_full_temporary_folder_is_named(photos, tmp_path):
    (full := tmp_path / "full").mkdir()
    mount = 'mount -t tmpfs -o size=8k none "$TMPDIR" && exec "$@"'
    program = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", BIN / "saliency")
    require(subprocess.run([*program[:3], "true"]).returncode == 0, "needs mount namespaces")
    said = command(photos, tmp_path / "new", status=1, program=program, env={"TMPDIR": str(full)})
    assert "(TMPDIR): " in said
    assert "No space left" in said


def test_another_system_is_refused_in_a_sentence():
    script = (
        "import sys; sys.modules.update(fcntl=None, resource=None);"
        "from saliency_flows.cli.app import main; sys.platform = 'other'; main()"
    )
    with Command("-c", script, "status", ".", program=[sys.executable]) as refused:
        assert refused.wait() == 2
    assert (
        refused.stderr == "Error: saliency-flows runs on Linux and macOS; on Windows, use WSL 2.\n"
    )
