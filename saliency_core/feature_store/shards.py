"""Photos' arrays as one Zarr group a shard.

Each key is one flat array, photo after photo. The group's attributes say where each photo's part
lies, and hold its checksum: Zarr itself reads a missing chunk as zeros.
"""

import json
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import zarr
from imagecodecs import zstd_decode
from zarr.abc.buffer import Buffer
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
    """Gives exactly what was written, or raises DamagedShard.

    It decodes chunks itself: through Zarr's event loop, reading would hold up the optimiser.
    """

    def __init__(self, url: str, digest: str) -> None:
        self._url = url
        metadata = self._file("zarr.json")
        if digest_of(metadata) != digest:
            raise _damaged(url)
        self._index = json.loads(metadata)["attributes"]["photos"]
        self._layouts: dict[str, tuple[np.dtype, int]] = {}

    def keys(self, photo: str) -> list[str]:
        return list(self._index[photo])

    def read(self, photo: str, keys: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        places = self._index[photo]
        return {key: self._part(places[key]) for key in (places if keys is None else keys)}

    def verify(self) -> None:
        for photo in self._index:
            self.read(photo)

    def _part(self, place: dict[str, Any]) -> np.ndarray:
        name, start, size = place["array"], place["start"], math.prod(place["shape"])
        try:
            dtype, chunk = self._layout(name)
            first, skipped = divmod(start, chunk)
            chunks = np.empty((-(-(skipped + size) // chunk), chunk), dtype)
            for number, out in enumerate(chunks.view(np.uint8), first):
                if len(zstd_decode(self._file(name, f"c.{number}"), out=out)) < len(out):
                    raise _damaged(self._url)
            flat = chunks.reshape(-1)[skipped : skipped + size]
            if _checksum(flat) != place["crc32"] or not name.endswith(f".{dtype.name}"):
                raise _damaged(self._url)
            # A small part must not keep its whole chunk alive.
            return (flat if size == chunks.size else flat.copy()).reshape(place["shape"])
        except SaliencyError:
            raise
        except Exception as error:  # garbled metadata and chunks fail in many ways
            raise _damaged(self._url) from error

    def _layout(self, name: str) -> tuple[np.dtype, int]:
        """An array's type, and the length of its chunks."""
        if name not in self._layouts:
            metadata = json.loads(self._file(name, "zarr.json"))
            (chunk,) = metadata["chunk_grid"]["configuration"]["chunk_shape"]
            self._layouts[name] = np.dtype(metadata["data_type"]), chunk
        return self._layouts[name]

    def _file(self, *names: str) -> bytes:
        try:
            return files.read_bytes(urls.join(self._url, *names))
        except MissingFile:
            raise _damaged(self._url) from None


def _checksum(flat: np.ndarray) -> int:
    return zlib.crc32(flat.view(np.uint8).data)


def _damaged(url: str) -> DamagedShard:
    return DamagedShard(f"The features in {urls.display(url)} are damaged.")
