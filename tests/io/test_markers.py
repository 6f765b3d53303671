import gzip
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from saliency_core.errors import StorageError, UsageError
from saliency_core.io import files
from saliency_core.io.diskmap import DiskMap
from saliency_core.io.lease import Lease
from saliency_core.io.markers import Markers

KEYS = st.sampled_from(["", "a", "a\0", "a/b", "写真", "\udce9"])
COMMITS = st.lists(st.dictionaries(KEYS, st.none() | st.integers()), max_size=8)


@given(COMMITS)
def test_markers_read_back_like_a_dictionary(commits):
    expected = {}
    with tempfile.TemporaryDirectory() as folder, Lease(folder) as lease:
        for entries in commits:
            Markers(f"{folder}/markers", lease).commit(entries)
            expected = {
                key: value for key, value in (expected | entries).items() if value is not None
            }
        assert dict(Markers(f"{folder}/markers", lease).items()) == expected


def test_a_disk_map_iterates_past_its_first_page_in_order():
    expected = [(f"{number:05d}", number) for number in range(2500)]
    stored = DiskMap()
    stored.update(reversed(expected))
    assert list(stored.items()) == expected


@pytest.mark.parametrize("removals_before_crash", [0, 1, 20, None])
def test_merging_changes_nothing_even_if_it_is_cut_short(
    tmp_path, monkeypatch, removals_before_crash
):
    folder = tmp_path / "markers"
    removed = []

    def remove(url):
        if len(removed) == removals_before_crash:
            raise StorageError("down")
        removed.append(Path(url).unlink())

    with Lease(tmp_path) as lease:
        markers = Markers(str(folder), lease)
        for number in range(40):
            markers.commit({f"photo {number % 30}": number})
        markers.commit({"photo 0": None})
        expected = dict(markers.items())
        monkeypatch.setattr(files, "remove", remove)
        if removals_before_crash is None:
            markers.merge()
            assert len(list(folder.iterdir())) == 1
        else:
            with pytest.raises(StorageError):
                markers.merge()
        assert dict(Markers(str(folder), lease).items()) == expected


def test_a_damaged_marker_vouches_for_nothing(tmp_path):
    with Lease(tmp_path) as lease:
        Markers(f"{tmp_path}/markers", lease).commit({"a": 1})
        (path,) = (tmp_path / "markers").iterdir()
        whole = path.read_bytes()
        for index in range(10, len(whole)):
            flipped = whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :]
            for damaged in (flipped, whole[:index], b""):
                path.write_bytes(damaged)
                assert Markers(f"{tmp_path}/markers", lease).get("a") in (None, 1)
        assert Markers(f"{tmp_path}/markers", lease).get("a") is None


def test_a_newer_format_is_refused(tmp_path):
    newer = gzip.compress(json.dumps({"format_version": 2}).encode())
    files.write_bytes(tmp_path / "markers/0000000000.json.gz", newer)
    with Lease(tmp_path) as lease, pytest.raises(UsageError, match=r"format version 2.*Upgrade"):
        Markers(f"{tmp_path}/markers", lease)
