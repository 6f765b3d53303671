"""The one interface to every way of cutting a photo into a tree of regions."""

from abc import ABC, abstractmethod

import numpy as np

from saliency_core.inputs.entries import Companion
from saliency_core.regions.tree import Tree
from saliency_core.regions.ward import colour_tree


class Segmenter(ABC):
    companion: Companion | None = None

    @abstractmethod
    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        """At most `leaf_count` regions of an RGB uint8 photo, and their merges."""


class ByColour(Segmenter):
    def tree(self, pixels: np.ndarray, leaf_count: int, companion: bytes | None) -> Tree:
        return colour_tree(pixels, leaf_count)
