import os
import threading
import uuid
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from saliency_core.errors import Forbidden, MissingFile, StorageError
from saliency_core.io import bulk_listing, files, listing, remote, urls

ODD_NAMES = ["a b/[1]*?.jpg", "a b/ünï 写真 #%20+&=.jpg", "z.jpg"]


@pytest.fixture(params=["local", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3_url")
    return str(tmp_path) if request.param == "local" else f"memory://{uuid.uuid4().hex}"


def test_names_are_never_patterns(folder):
    for name in ODD_NAMES:
        files.write_bytes(urls.join(folder, name), name.encode())

    listed = list(listing.walk(folder))
    assert [found.name for found in listed] == ODD_NAMES
    assert sorted(bulk_listing.list_tree(folder)) == listed
    assert [(found.name, found.is_dir) for found in listing.list_dir(folder)] == [
        ("a b", True),
        ("z.jpg", False),
    ]
    for found in listed:
        assert files.read_bytes(found.url) == found.name.encode()
        assert files.stat(found.url)[2:] == found[2:]
    files.remove(listed[0].url)
    assert [found.name for found in listing.walk(folder)] == ODD_NAMES[1:]
    files.remove_tree(urls.join(folder, "a b"))
    assert [found.name for found in listing.walk(folder)] == ["z.jpg"]


def test_what_is_missing(folder):
    url = urls.join(folder, "nothing")
    assert files.stat(url) is None
    assert listing.list_dir(url) == []
    files.remove(url)
    with pytest.raises(MissingFile, match="nothing: there is no such file"):
        files.read_bytes(url)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(folder):
    url = urls.join(folder, "file")
    files.write_bytes(url, b"old")

    def interrupted():
        with files.open_write(url) as file:
            file.write(b"half")
            file.flush()
            assert files.read_bytes(url) == b"old"
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [found.name for found in listing.walk(folder)] == ["file"]
    assert files.read_bytes(url) == b"old"


def test_a_stream_can_seek(folder):
    url, content = urls.join(folder, "large"), os.urandom(300_000)
    with files.open_write(url) as file:
        file.write(content)
    with files.open_read(url) as file:
        file.seek(-10, os.SEEK_END)
        assert file.read() == content[-10:]
        file.seek(5)
        assert file.read(200_000) == content[5:200_005]


def test_an_s3_listing_goes_on_past_its_first_page(s3_url):
    fs, path = remote.filesystem(s3_url)
    names = [f"{number:04d}" for number in range(1003)]
    fs.pipe({f"{path}/{name}": b"" for name in names})
    assert [found.name for found in listing.walk(s3_url)] == names


def test_ranges_of_keys_cover_a_tree_once(s3_url, monkeypatch):
    names = [
        f"{a}/{b}{number:02d}.jpg" for a in ("0", "9z", "é") for b in "a~" for number in range(12)
    ]
    fs, path = remote.filesystem(s3_url)
    fs.pipe({f"{path}/{name}": b"" for name in names})
    pages = partial(listing.s3_pages, MaxKeys=3)
    monkeypatch.setattr(bulk_listing, "s3_pages", pages)
    monkeypatch.setattr(bulk_listing, "_KEYS_AT_A_TIME", 3)
    widths = []

    def spread(call, items):
        widths.append(len(items))
        return map(call, items)

    assert sorted(found.name for found in bulk_listing.list_tree(s3_url, spread)) == sorted(names)
    assert max(widths) > 3


def test_creating_a_file_never_replaces_one(folder):
    url = urls.join(folder, "file")
    assert (files.create(url, b"first"), files.create(url, b"second")) == (True, False)
    assert files.read_range(url, 1, 3) == b"irs"
    files.remove_all([url, urls.join(folder, "nothing")])
    assert listing.list_dir(folder) == []


def test_a_walk_follows_links_but_no_loop_and_opens_no_pipe(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a").touch()
    (tmp_path / "root").mkdir()
    (tmp_path / "root/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "root/loop").symlink_to(tmp_path / "root")
    (tmp_path / "root/self").symlink_to(tmp_path / "root/self")
    os.mkfifo(tmp_path / "root/pipe")
    assert [found.name for found in listing.walk(tmp_path / "root")] == ["linked/a", "self"]
    with pytest.raises(MissingFile):
        files.read_bytes(tmp_path / "root/self")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:se/cr@et@bucket/a.jpg", "s3://bucket/a.jpg"),
        ("https://token@host/a.jpg?X-Amz-Signature=abc", "https://host/a.jpg"),
        ("s3://bucket/icon@2x.png", "s3://bucket/icon@2x.png"),
        ("/photos/what?.jpg", "/photos/what?.jpg"),
        ("failed on 'https://host/a?sig=1' twice", "failed on 'https://host/a' twice"),
    ],
)
def test_credentials_are_not_shown(text, shown):
    assert urls.display(text) == shown


def test_a_secret_that_a_server_quotes_is_not_shown(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAEXAMPLEKEY")
    assert urls.describe(OSError("AKIAEXAMPLEKEY is unknown.")) == "*** is unknown"


def test_a_wrong_key_is_a_refusal_and_not_a_missing_file(s3_url, monkeypatch):
    files.write_bytes(urls.join(s3_url, "a"), b"a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-right-secret")
    remote._connect.cache_clear()
    try:
        with pytest.raises(Forbidden):
            files.read_bytes(urls.join(s3_url, "a"))
    finally:
        remote._connect.cache_clear()


def test_a_web_server_that_is_down_is_not_a_missing_file(monkeypatch):
    class Answer(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(int(self.path[1:4]))

        do_HEAD = do_GET

    def failure(call, status):
        with pytest.raises(StorageError) as raised:
            call(f"http://127.0.0.1:{server.server_port}/{status}.jpg?signature=hidden")
        assert "hidden" not in str(raised.value)
        return raised.type

    monkeypatch.setenv("SALIENCY_RETRY_SECONDS", "0")
    with ThreadingHTTPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert failure(files.read_bytes, 404) is MissingFile
        assert failure(files.read_bytes, 400) is failure(files.read_bytes, 410) is MissingFile
        assert failure(files.read_bytes, 429) is StorageError
        assert failure(files.read_bytes, 403) is Forbidden
        assert files.stat(f"http://127.0.0.1:{server.server_port}/404.jpg") is None
        assert failure(files.read_bytes, 503) is failure(files.stat, 503) is StorageError
        server.shutdown()
    assert failure(files.read_bytes, 200) is failure(files.stat, 200) is StorageError
