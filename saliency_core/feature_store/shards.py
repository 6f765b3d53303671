"""Photos' arrays as one Zarr group a shard.

Each key is one flat array, photo after photo. The group's attributes say where each photo's part
lies, and hold its checksum: Zarr itself reads a missing chunk as zeros.
"""

import asyncio
import json
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.buffer import default_buffer_prototype
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from saliency_core.errors import MissingFile, SaliencyError
from saliency_core.io import files, urls
from saliency_core.io.batches import overlapped
from saliency_core.io.bulk_listing import list_tree
from saliency_core.io.digests import digest_of
from saliency_core.io.documents import FORMAT_VERSION

Arrays = Mapping[str, np.ndarray]

_SMALLEST_CHUNK = 256 << 10
# Below zero, Zstandard skips the entropy coding, which gains little on floats and costs most.
_CODEC = ZstdCodec(level=-1, checksum=True)


class DamagedShard(SaliencyError):
    pass


def write_shard(url: str, photos: Mapping[str, Arrays]) -> str:
    """Write arrays by photo, and return the digest that `ShardReader` needs."""
    index: dict[str, dict[str, Any]] = {photo: {} for photo in photos}
    columns: dict[str, list[np.ndarray]] = {}
    for photo, arrays in photos.items():
        for key, array in arrays.items():
            flat = np.ravel(array)
            # A key's type may differ between photos, and joining them must not change it.
            name = f"{key.replace('/', '.')}.{flat.dtype.name}"
            start = sum(map(len, columns.setdefault(name, [])))
            columns[name].append(flat)
            place = {"array": name, "start": start, "shape": np.shape(array)}
            index[photo][key] = place | {"crc32": _checksum(flat)}

    encoded: dict[str, Buffer] = {}
    attributes = {"format_version": FORMAT_VERSION, "photos": index}
    group = zarr.create_group(MemoryStore(encoded), attributes=attributes)
    for name, parts in columns.items():
        # Large parts of one size get a chunk each, so that reading a photo reads nothing else.
        total = sum(map(len, parts))
        chunk = max(total // len(parts), min(total, _SMALLEST_CHUNK // parts[0].itemsize), 1)
        group.create_array(
            name,
            data=np.concatenate(parts),
            chunks=(chunk,),
            compressors=_CODEC,
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )

    def write(key: str) -> None:
        files.write_bytes(urls.join(url, key), encoded[key].to_bytes())

    list(overlapped(write, encoded, url))
    return digest_of(encoded["zarr.json"].to_bytes())


def listing_digest(url: str) -> str:
    """Changes when a file of the shard is written, deleted or copied. It reads no chunk."""
    listed = sorted((found.name, found.size, found.stamp) for found in list_tree(url))
    return digest_of(json.dumps(listed).encode())


class ShardReader:
    """Gives exactly what was written, or raises DamagedShard."""

    def __init__(self, url: str, digest: str) -> None:
        self._store = _Files(url)
        self._url = url
        metadata = self._store.read("zarr.json")
        if digest_of(metadata) != digest:
            raise _damaged(url)
        self._index = json.loads(metadata)["attributes"]["photos"]
        self._arrays: dict[str, zarr.Array] = {}

    def keys(self, photo: str) -> list[str]:
        return list(self._index[photo])

    def read(self, photo: str, keys: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        places = self._index[photo]
        return {key: self._part(places[key]) for key in (places if keys is None else keys)}

    def verify(self) -> None:
        for photo in self._index:
            self.read(photo)

    def _part(self, place: dict[str, Any]) -> np.ndarray:
        name, start = place["array"], place["start"]
        try:
            if name not in self._arrays:
                self._arrays[name] = zarr.open_array(
                    self._store, path=name, mode="r", zarr_format=3
                )
            flat = np.asarray(self._arrays[name][start : start + math.prod(place["shape"])])
            if _checksum(flat) != place["crc32"] or not name.endswith(f".{flat.dtype.name}"):
                raise _damaged(self._url)
            return flat.reshape(place["shape"])
        except SaliencyError:
            raise
        except Exception as error:  # garbled metadata and chunks fail in many ways
            raise _damaged(self._url) from error


class _Files(MemoryStore):
    """A read-only Zarr store with our retries and errors, in which nothing may be missing."""

    def __init__(self, url: str) -> None:
        super().__init__(read_only=True)
        self._url = url

    def read(self, key: str) -> bytes:
        try:
            return files.read_bytes(urls.join(self._url, key))
        except MissingFile:
            raise _damaged(self._url) from None

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: Any = None
    ) -> Buffer:
        data = await asyncio.to_thread(self.read, key)  # plain chunks are always read whole
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)


def _checksum(flat: np.ndarray) -> int:
    return zlib.crc32(flat.view(np.uint8).data)


def _damaged(url: str) -> DamagedShard:
    return DamagedShard(f"The features in {urls.display(url)} are damaged.")
