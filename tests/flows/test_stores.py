"""Names that only a server can have, servers that refuse, and Hugging Face's hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from huggingface_hub import hf_hub_url
from s3fs import S3FileSystem

from corpora import InProcess, numbered, outputs, photo, put, rows
from saliency_core.errors import Forbidden, StorageError
from saliency_core.io import files, listing, remote, urls
from saliency_core.io.failures import failure, is_final

predict = import_module("saliency_flows.predict").predict


def run(corpus, out, **options):
    return predict(corpus, out, cluster=InProcess(), model="hs", **options)


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:8000/img/logo@2x.png",
        "http://[::1]:8000/logo@2x.png",
        "https://host/a:b/logo@2x.png",
        "abfss://photos@account.dfs.core.windows.net/logo@2x.png",
        "abfs://photos@account.dfs.core.windows.net/a",
        "hf://datasets/a/b@main/logo@2x.png",
    ],
)
def test_an_at_sign_is_a_secrets_only_before_the_host(url):
    assert urls.display(url) == url
    assert urls.display("s3://key:a/b@bucket/logo@2x.png") == "s3://bucket/logo@2x.png"


def test_keys_that_a_disk_would_confuse_get_pictures_of_their_own(tmp_path, monkeypatch):
    """SeaweedFS tidies its keys, and Amazon's S3 does not."""
    keys = ["in/a/b.jpg", "in/a//b.jpg", "in//a/b.jpg"]
    stored = {key: photo(number) for number, key in enumerate(keys)}

    def call_s3(method, Prefix, Delimiter="", **_):
        below = sorted(key for key in stored if key.startswith(Prefix))
        cuts = {key: key.find("/", len(Prefix)) if Delimiter else -1 for key in below}
        return {
            "Contents": [{"Key": x, "Size": 9, "ETag": x} for x, cut in cuts.items() if cut < 0],
            "CommonPrefixes": [{"Prefix": x[: cut + 1]} for x, cut in cuts.items() if cut >= 0],
        }

    def cat_file(path, **_):
        if (key := path.partition("/")[2]) not in stored:
            raise FileNotFoundError
        return stored[key]

    def info(path):
        if path != "b/in":
            raise FileNotFoundError
        return {"type": "directory"}

    fs = SimpleNamespace(call_s3=call_s3, cat_file=cat_file, info=info, req_kw={})
    monkeypatch.setattr(remote, "filesystem", lambda url: (fs, url.removeprefix("s3://")))
    assert sorted(x.url for x in listing.walk("s3://b/in")) == sorted(f"s3://b/{x}" for x in keys)
    assert run("s3://b/in", out := tmp_path / "deep/out").computed == 3
    assert len(set(outputs(out).values())) == len(list(tmp_path.rglob("*.png"))) == 3


@pytest.fixture
def refuse(monkeypatch):
    """Holds a test of a request's method and key, which says whether S3 answers it with 403."""
    rule, call = SimpleNamespace(test=lambda method, key: False), S3FileSystem._call_s3

    async def guarded(self, method, *args, **kwargs):
        if rule.test(method, kwargs.get("Key", "")):
            raise PermissionError("Access Denied")
        return await call(self, method, *args, **kwargs)

    monkeypatch.setattr(S3FileSystem, "_call_s3", guarded)
    remote._connect.cache_clear()
    yield rule
    remote._connect.cache_clear()


@pytest.mark.parametrize("corpus", ["folder", "list"])
def test_a_refusal_of_everything_stops_the_run_and_blames_no_photo(
    s3_url, tmp_path, refuse, corpus
):
    for name, data in numbered(9).items():
        files.write_bytes(f"{s3_url}/{name}", data)
    put(tmp_path, {"list.txt": "\n".join(f"{s3_url}/{name}" for name in numbered(9)).encode()})
    corpus, out = s3_url if corpus == "folder" else tmp_path / "list.txt", tmp_path / "out"
    run(corpus, out)
    before, reads = rows(out), []

    def revoked_after_four_photos(method, key):
        reads.extend([key] * (method == "get_object"))
        return len(reads) > 4

    refuse.test = revoked_after_four_photos
    for _ in range(2):  # in mid-run, and then from the start
        with pytest.raises(StorageError, match="Access Denied"):
            run(corpus, out, options={"save": "map,crop"})
    refuse.test = lambda method, key: False
    assert {row["status"] for row in rows(out).values()} == {"ok"}
    assert (run(corpus, out).known_failed, rows(out)) == (0, before)


def test_one_refused_object_fails_alone_in_every_run(s3_url, tmp_path, refuse):
    for name in ("private/a.jpg", "x.jpg", "y.jpg"):
        files.write_bytes(f"{s3_url}/{name}", photo(1))
    refuse.test = lambda method, key: "private/" in key
    for computed in (2, 0):
        done = run(s3_url, tmp_path)
        assert (done.computed, done.failures) == (
            computed,
            [("private/a.jpg", "Cannot be opened: permission denied.")],
        )


def error_with(**attributes):
    return type("HttpError", (Exception,), attributes)("no")


@pytest.mark.parametrize(
    "error",
    [
        OSError("Forbidden: b/bucket/o/a.jpg\nno access"),
        error_with(code=401),
        error_with(status_code=403),
        error_with(response=SimpleNamespace(status_code=403)),
    ],
    ids=["gcsfs 403", "gcsfs 401", "adlfs", "huggingface_hub"],
)
def test_each_librarys_refusal_is_known_for_one(error):
    assert is_final(error)
    assert type(failure("read", "gs://bucket/a.jpg", error)) is Forbidden


@pytest.fixture
def hub(monkeypatch):
    """A dataset `a/b` behind the few routes of the hub's API that its file system uses."""
    stored, calls = {}, []

    def described(path):
        if path not in stored:
            return {"type": "directory", "path": path, "oid": "0"}
        data = stored[path]
        return {
            "type": "file",
            "path": path,
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            if "/resolve/" in path:
                data = stored.get(path.partition("/resolve/main/")[2])
                first, _, last = self.headers.get("range", "=0-").partition("=")[2].partition("-")
                return self.answer(data and data[int(first) : int(last or 1 << 30) + 1])
            calls.append(path)
            tree = [described(name) for name in stored]
            self.answer(json.dumps(tree if "/tree/" in path else {"id": "a/b"}).encode())

        def do_POST(self):
            calls.append(self.path)
            asked = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())["paths"]
            known = [x for x in asked if x in stored or x == "photos"]
            self.answer(json.dumps([described(x) for x in known]).encode())

        def answer(self, body):
            self.send_response(200 if body else 404)
            self.send_header("content-length", len(body or b""))
            self.send_header("x-error-code", "" if body else "EntryNotFound")
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        assert hf_hub_url("a/b", "x", endpoint=endpoint).startswith(endpoint)
        remote._connect.cache_clear()
        yield stored, calls
        server.shutdown()
    remote._connect.cache_clear()


@pytest.mark.parametrize("corpus", ["", "/{000..029}.jpg"], ids=["folder", "range"])
def test_the_hub_shows_new_files_and_is_not_asked_about_each(hub, tmp_path, corpus):
    stored, calls = hub
    stored |= {f"photos/{name}": data for name, data in numbered(29).items()}
    corpus = f"hf://datasets/a/b/photos{corpus}"
    assert run(corpus, tmp_path).computed == 29
    assert len(calls) < 10
    stored |= {"photos/029.jpg": photo(40), "photos/000.jpg": photo(41, "PNG")}
    done = run(corpus, tmp_path)
    assert (done.computed, done.failed) == (2, 0)
