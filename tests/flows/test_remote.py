"""What a run asks of a storage server, and what happens across a network."""

import os
import shutil
import subprocess
import uuid
from collections import Counter
from contextlib import ExitStack

import pytest
from s3fs import S3FileSystem

from corpora import InProcess, numbered, outputs, photo, put, rows, tar_of
from saliency_core.io import files, listing, remote
from saliency_flows.cluster.handle import Cluster
from saliency_flows.predict import predict
from saliency_flows.status import status
from services import BIN, TESTS, Command, dask_cluster, wait_until
from support import require


def run(corpus, out, cluster=None, **options):
    return predict(corpus, out, cluster=cluster or InProcess(), model="hs", **options)


def upload(folder, contents):
    for name, data in contents.items():
        files.write_bytes(f"{folder}/{name}", data)
    return folder


@pytest.fixture
def requests(monkeypatch):
    """The method, the key and the range of each of this process's requests to S3."""
    made, call = [], S3FileSystem._call_s3

    async def counted(self, method, *args, **kwargs):
        made.append((method, kwargs.get("Key") or kwargs.get("Prefix", ""), kwargs.get("Range")))
        return await call(self, method, *args, **kwargs)

    monkeypatch.setattr(S3FileSystem, "_call_s3", counted)
    remote._connect.cache_clear()
    yield made
    remote._connect.cache_clear()


@pytest.fixture
def no_gallery(monkeypatch):
    """The report reads a few photos, however many there are."""
    monkeypatch.setattr("saliency_core.reports.predict_gallery.Gallery.consider", lambda *_: None)


def test_a_new_photo_costs_one_get_and_a_put_for_each_output(s3_url, requests, no_gallery):
    upload(f"{s3_url}/in", numbered(6))
    requests.clear()
    run(f"{s3_url}/in", f"{s3_url}/out", options={"save": ["map", "crop"]})
    for stem in ("000", "005"):
        asked = Counter(method for method, key, _ in requests if f"/{stem}." in key)
        assert asked == {"get_object": 1, "put_object": 2}


def test_a_file_that_appears_after_the_listing_is_not_replaced(s3_url, monkeypatch):
    def create(url, data, create=files.create):
        files.write_bytes(url, b"theirs")
        return create(url, data)

    monkeypatch.setattr(files, "create", create)
    assert run(upload(f"{s3_url}/in", numbered(1)), f"{s3_url}/out").failed == 1
    assert files.read_bytes(f"{s3_url}/out/maps/000.png") == b"theirs"


def test_named_files_need_no_right_to_list(s3_url, tmp_path, monkeypatch, requests):
    upload(
        s3_url, {"0.tar": tar_of(numbered(2)), "a.jpg": photo(0), "list.txt": b"a.jpg\ngone.jpg"}
    )
    counted = S3FileSystem._call_s3

    async def denied(self, method, *args, **kwargs):
        try:
            if not method.startswith("list"):
                return await counted(self, method, *args, **kwargs)
        except FileNotFoundError:
            pass
        raise PermissionError("Access Denied")

    monkeypatch.setattr(S3FileSystem, "_call_s3", denied)
    remote._connect.cache_clear()
    for number, (name, done, failed) in enumerate(
        [("{0..1}.tar", 2, 1), ("list.txt", 1, 1), ("a.jpg", 1, 0)]
    ):
        summary = run(f"{s3_url}/{name}", tmp_path / str(number))
        assert (summary.computed, summary.failed) == (done, failed)


def test_a_tar_is_downloaded_once_and_never_again_for_a_bad_sample(
    s3_url, tmp_path, requests, no_gallery
):
    upload(s3_url, {"a.tar": tar_of(numbered(7) | {"bad.jpg": photo(0)[:900]})})
    for downloads in (1, 0):
        requests.clear()
        summary = run(s3_url, tmp_path)
        assert (summary.total, [name for name, _ in summary.failures]) == (8, ["a.tar/bad.jpg"])
        assert sum(method == "get_object" for method, *_ in requests) == downloads
    assert summary.known_failed == 1


def test_hugging_faces_hash_of_a_file_is_its_stamp():
    found = {"size": 9, "type": "file", "blob_id": "3b18e5", "last_commit": None}
    assert listing.remote_info("a.tar", "hf://datasets/a/b/a.tar", found).stamp == "3b18e5"


@pytest.fixture
def traps(tmp_path):
    (folder := tmp_path / "traps").mkdir()
    return folder, {"PYTHONPATH": str(TESTS / "traps"), "TRAP_FOLDER": str(folder)}


def gated(count, from_number):
    return {
        name: data + b"GATE" * (number >= from_number)
        for number, (name, data) in enumerate(numbered(count).items())
    }


def test_one_tar_uses_every_worker_and_goes_on_from_its_finished_batches(s3_url, tmp_path, traps):
    upload(s3_url, {"a.tar": tar_of(gated(16, 6))})
    out, arguments = tmp_path / "out", ("--model", "hs", "--workers", 2)
    with Command("predict", s3_url, "--out", out, *arguments, env=traps[1]) as command:
        wait_until(lambda: len(list(traps[0].glob("waiting-*"))) == 2, "both workers")
        wait_until(lambda: status(out).done >= 4, "the first batches")
        now = status(out)
        assert (now.done + now.left, now.tars_left, now.state) == (16, 1, "running")
        assert "photos a second, and about" in now.describe()
    command.assert_nothing_left()
    summary = run(s3_url, out)
    assert summary.reused >= 4
    assert summary.total == 16
    run(s3_url, tmp_path / "plain")
    assert (outputs(out), rows(out)) == (outputs(tmp_path / "plain"), rows(tmp_path / "plain"))
    assert not (out / ".saliency/pieces").exists()


def test_results_can_be_read_during_a_run(tmp_path, traps):
    corpus, out = put(tmp_path / "corpus", gated(8, 4)), tmp_path / "out"
    with Command(
        "predict", corpus, "--out", out, "--model", "hs", "--workers", 1, env=traps[1]
    ) as command:
        assert wait_until(lambda: len(rows(out)) == 4 and list(rows(out))) == list(numbered(4))
        assert status(out).state == "running"
        (traps[0] / "open").touch()
        assert command.wait() == 0
    assert "Dask dashboard: http://127.0.0.1:" in command.stderr


def test_a_cluster_makes_the_requests_of_a_listing(s3_url, tmp_path, requests, no_gallery):
    upload(s3_url, numbered(3))
    put(tmp_path, {"list.txt": "\n".join(f"{s3_url}/{name}" for name in numbered(3)).encode()})
    with dask_cluster(workers=1) as servers, Cluster(servers.address) as cluster:
        requests.clear()
        assert run(tmp_path / "list.txt", tmp_path / "out", cluster).computed == 3
    assert [key for _, key, _ in requests if key.endswith(".jpg")] == []


def test_a_worker_that_is_cut_off_in_mid_shard_and_let_back_corrupts_nothing(tmp_path, traps):
    """The scheduler and each worker have a network of their own. They share only the disk."""
    require(shutil.which("ip") and os.geteuid() == 0, "needs iproute2 and root")
    hub, near, far = (f"saliency-{uuid.uuid4().hex[:6]}-{name}" for name in ("hub", "near", "far"))
    corpus, out = put(tmp_path / "corpus", gated(6, 2)), tmp_path / "out"
    quick = {
        "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "4s",
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0",
    }
    quiet = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")

    def ip(host, words):
        subprocess.run(["ip", "-netns", host, *words.split()], check=True)

    def start(host, program, *arguments, env=None):
        inside = ("ip", "netns", "exec", host, BIN / program)
        return stack.enter_context(Command(*arguments, program=inside, env=quick | (env or {})))

    def worker(host, number, env=None):
        options = ("--host", f"10.99.{number}.2", "--nthreads", 1, "--no-nanny", *quiet)
        return start(host, "dask", "worker", "tcp://10.99.0.1:8786", *options, env=env)

    with ExitStack() as stack:
        for host in (hub, near, far):
            subprocess.run(["ip", "netns", "add", host], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", host])
            ip(host, "link set lo up")
        ip(hub, "address add 10.99.0.1/32 dev lo")
        for number, host in ((1, near), (2, far)):
            ip(hub, f"link add link{number} type veth peer name uplink netns {host}")
            for side, device, last in ((hub, f"link{number}", 1), (host, "uplink", 2)):
                ip(side, f"address add 10.99.{number}.{last}/24 dev {device}")
                ip(side, f"link set {device} up")
            ip(host, f"route add 10.99.0.1/32 via 10.99.{number}.1")
        start(hub, "dask", "scheduler", "--host", "10.99.0.1", *quiet)
        worker(far, 2, traps[1])
        arguments = ("predict", corpus, "--out", out, "--model", "hs")
        driver = start(hub, "saliency", *arguments, "--cluster", "tcp://10.99.0.1:8786")
        wait_until(lambda: list(traps[0].glob("waiting-*")), "the far worker to be in mid-shard")
        ip(hub, "link set link2 down")
        worker(near, 1)
        assert driver.wait(240) == 0, driver.stderr
        parts = set((out / ".saliency/ledger").iterdir())
        ip(hub, "link set link2 up")
        (traps[0] / "open").touch()
        wait_until(lambda: set((out / ".saliency/ledger").iterdir()) - parts, "its late commit")

    assert run(corpus, out).computed == 0
    run(corpus, tmp_path / "plain")
    assert (outputs(out), rows(out)) == (outputs(tmp_path / "plain"), rows(tmp_path / "plain"))
