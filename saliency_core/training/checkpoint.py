"""What fitting has done so far, as named sets of arrays in safetensors files."""

import zlib
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from saliency_core.errors import MissingFile
from saliency_core.io import files, listing, urls

Arrays = dict[str, np.ndarray]


class Checkpoint:
    """Without a folder it keeps nothing. Threads may share one, each with names of its own."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder = folder

    @classmethod
    def open(cls, parent: str, inputs: str) -> "Checkpoint":
        """The checkpoint for this digest of a fit's inputs. Those for others are deleted."""
        for found in listing.list_dir(parent):
            if found.name != inputs:
                files.remove_tree(found.url)
        return cls(urls.join(parent, inputs))

    def within(self, name: str) -> "Checkpoint":
        """Return a checkpoint for one part of the work, with names of its own."""
        return Checkpoint(self._folder and urls.join(self._folder, name))

    @property
    def is_begun(self) -> bool:
        return self._folder is not None and files.exists(self._folder)

    def save(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        if self._folder:
            whole = {key: np.asarray(array, order="C") for key, array in arrays.items()}
            files.write_bytes(self._url(name), save(whole | {"crc32": _checksum(whole)}))

    def load(self, name: str) -> Arrays | None:
        """None if it is missing or damaged: that part is then done again."""
        if self._folder:
            with suppress(MissingFile, SafetensorError, KeyError):
                arrays = load(files.read_bytes(self._url(name)))
                if arrays.pop("crc32") == _checksum(arrays):
                    return arrays
        return None

    def _url(self, name: str) -> str:
        return urls.join(str(self._folder), f"{name}.safetensors")


NO_CHECKPOINT = Checkpoint()


def _checksum(arrays: Arrays) -> np.ndarray:
    crc = 0
    for key in sorted(arrays):
        crc = zlib.crc32(arrays[key].reshape(-1).view(np.uint8).data, zlib.crc32(key.encode(), crc))
    return np.array(crc)
