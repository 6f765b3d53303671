import json
import tempfile

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from saliency_core.feature_store.shards import DamagedShard, ShardReader, write_shard

ARRAYS = arrays(
    st.sampled_from([np.bool_, np.uint8, np.int32, np.float16, np.float32]),
    array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4),
)
PHOTOS = st.dictionaries(
    st.sampled_from("abc"), st.dictionaries(st.sampled_from(["rows", "tokens"]), ARRAYS)
)


@given(PHOTOS)
def test_arrays_of_any_shape_and_type_come_back_bit_for_bit(photos):
    def described(by_key):
        return {key: (array.dtype, array.shape, array.tobytes()) for key, array in by_key.items()}

    with tempfile.TemporaryDirectory() as url:
        reader = ShardReader(url, write_shard(url, photos))
        for name, written in photos.items():
            assert described(reader.read(name)) == described(written)


@pytest.fixture
def photos():
    random = np.random.default_rng(0)
    return {
        name: {
            "tokens": random.normal(size=(400, 384)).astype(np.float16),
            "zeros": np.zeros((3, 2), np.int32),
        }
        for name in "ab"
    }


def test_a_shard_is_plain_zarr(tmp_path, photos):
    write_shard(str(tmp_path), photos)
    group = zarr.open_group(tmp_path, mode="r")
    place = group.attrs["photos"]["b"]["tokens"]
    flat = group[place["array"]][place["start"] :]
    assert np.array_equal(flat.reshape(place["shape"]), photos["b"]["tokens"])


def test_the_loss_of_any_file_or_a_flipped_bit_in_any_chunk_is_noticed(tmp_path, photos):
    digest = write_shard(str(tmp_path), photos)
    stored = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(stored) == 6
    for path in stored:
        whole = path.read_bytes()
        middle = len(whole) // 2
        damages = [None, b"", whole[:middle]]
        if path.parent == tmp_path or path.name != "zarr.json":
            damages.append(whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :])
        for damaged in damages:
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(DamagedShard):
                ShardReader(str(tmp_path), digest).verify()
        path.write_bytes(whole)
    ShardReader(str(tmp_path), digest).verify()


def test_whole_chunks_in_the_wrong_place_or_of_the_wrong_type_are_noticed(tmp_path, photos):
    digest = write_shard(str(tmp_path), photos)
    tokens, zeros = tmp_path / "tokens.float16", tmp_path / "zeros.int32/zarr.json"
    (tokens / "c.0").write_bytes((tokens / "c.1").read_bytes())
    zeros.write_text(json.dumps(json.loads(zeros.read_text()) | {"data_type": "float32"}))
    for key in ("tokens", "zeros"):
        with pytest.raises(DamagedShard):
            ShardReader(str(tmp_path), digest).read("a", [key])
