import errno
import fcntl
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from saliency_core.errors import SaliencyError, UsageError
from saliency_core.feature_store.journal import Journal
from saliency_core.io import files, listing
from saliency_core.io.documents import write_document
from saliency_core.io.lease import Lease, is_held, state_url


@pytest.fixture(params=["local", "local without locks", "s3"])
def folder(request, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setenv("SALIENCY_LEASE_SECONDS", "4")
    if request.param == "local without locks":
        monkeypatch.setattr(fcntl, "flock", unsupported)
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path)


def test_a_second_holder_is_refused_until_the_first_leaves(folder):
    with Lease(folder) as first:
        assert is_held(folder)
        with pytest.raises(UsageError, match=r"Another run \(process \d+ on .*\) is writing"):
            Lease(folder).__enter__()
        first.confirm()
    assert not is_held(folder)
    with Lease(folder):
        assert is_held(folder)


def test_exactly_one_of_several_that_start_together_gets_in(folder):
    start, end = Barrier(4), Barrier(4)

    def contend(_):
        start.wait()
        try:
            with Lease(folder):
                end.wait(60)
            return True
        except UsageError:
            end.wait(60)
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) == 1


@pytest.mark.parametrize("clock_error", [-3600, 3600])
def test_a_dead_holder_is_waited_out_whatever_its_clock_said(s3_url, clock_error):
    dead = state_url(s3_url, "leases", "dead.json")
    write_document(dead, who="a dead run", seconds=1, time=time.time() + clock_error)
    start = time.monotonic()
    with Lease(s3_url):
        assert time.monotonic() - start >= 1
        assert not files.exists(dead)


def test_a_run_that_was_given_up_for_dead_can_commit_nothing(s3_url, monkeypatch):
    monkeypatch.setenv("SALIENCY_LEASE_SECONDS", "1")
    frozen = Lease(s3_url)
    monkeypatch.setattr(frozen, "_keep_beating", lambda _: None)
    with frozen:
        markers = Journal(state_url(s3_url, "markers"), frozen)
        with Lease(s3_url), pytest.raises(SaliencyError, match="Another run has taken over"):
            markers.commit({"late": 1})
    assert listing.list_dir(state_url(s3_url, "markers")) == []
