"""The one interface to every way of cutting a photo into a tree of regions."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from saliency_core.io import urls
from saliency_core.regions.tree import Tree
from saliency_core.regions.ward import colour_tree


class Companion(Protocol):
    """A further file that is read with each photo."""

    def __call__(self, photo: urls.Location) -> str:
        """The URL of this photo's file."""

    def read(self, url: str) -> bytes:
        """Raises PictureError if the file is missing or too large."""


class Segmenter(ABC):
    companion: Companion | None = None

    @abstractmethod
    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        """At most `leaf_count` regions of an RGB uint8 photo, and their merges."""


class ByColour(Segmenter):
    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        return colour_tree(pixels, leaf_count)
