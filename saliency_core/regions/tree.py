"""A binary segmentation tree: a map of leaves, and a parent array over them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit


@dataclass(frozen=True)
class Tree:
    """Nodes 0..n-1 are the leaves, and node n+i is made by the i-th merge.

    The last node is the root, which is its own parent.
    """

    leaves: np.ndarray
    parent: np.ndarray

    @property
    def leaf_count(self) -> int:
        return (len(self.parent) + 1) // 2

    def accumulate(self, leaf_values: np.ndarray) -> np.ndarray:
        """For every node, the sum of its leaves' values."""
        sums = _accumulate(self.parent, leaf_values.reshape(self.leaf_count, -1))
        return sums.reshape(len(self.parent), *leaf_values.shape[1:])

    @cached_property
    def members(self) -> np.ndarray:
        """Nodes × leaves: whether the node holds the leaf."""
        return self.accumulate(np.eye(self.leaf_count, dtype=np.uint8)).view(bool)

    @cached_property
    def contact(self) -> np.ndarray:
        """Nodes × leaves: the length of the node's boundary with each leaf outside it."""
        return self.accumulate(_boundary_lengths(self.leaves, self.leaf_count)) * ~self.members

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Every node paired with each leaf adjacent to it, sorted by node."""
        nodes, leaves = np.divmod(np.flatnonzero(self.contact > 0), self.leaf_count)
        return nodes, leaves

    @cached_property
    def frame_contact(self) -> np.ndarray:
        """The length of each node's boundary with the photo's frame."""
        sides = [self.leaves[0], self.leaves[-1], self.leaves[:, 0], self.leaves[:, -1]]
        return self.accumulate(np.bincount(np.concatenate(sides), minlength=self.leaf_count))

    @cached_property
    def areas(self) -> np.ndarray:
        return self.accumulate(np.bincount(self.leaves.ravel(), minlength=self.leaf_count))

    def cut(self, count: int) -> np.ndarray:
        """The label map at the moment when `count` regions were left."""
        return pruned(self.leaves, self.parent, count).leaves


def pruned(labels: np.ndarray, parent: np.ndarray, leaf_count: int) -> Tree:
    """The top of the hierarchy `parent` over `labels`, with at most `leaf_count` leaves."""
    leaf_of, top = _prune(parent, min(leaf_count, (len(parent) + 1) // 2))
    return Tree(leaf_of.take(labels), top)


@njit(cache=True, nogil=True)
def _prune(parent: np.ndarray, leaf_count: int) -> tuple[np.ndarray, np.ndarray]:
    first_kept_merge = len(parent) - (leaf_count - 1)
    shift = first_kept_merge - leaf_count
    top = np.full(2 * leaf_count - 1, 2 * leaf_count - 2, np.int32)
    for node in range(leaf_count, len(top)):  # assigning to a slice takes seconds to compile
        top[node] = parent[node + shift] - shift
    leaf_of = np.zeros(first_kept_merge, np.int32)
    found = 0
    for node in range(first_kept_merge - 1, -1, -1):
        if parent[node] >= first_kept_merge:
            leaf_of[node] = found
            top[found] = parent[node] - shift
            found += 1
        else:
            leaf_of[node] = leaf_of[parent[node]]
    return leaf_of, top


@njit(cache=True, nogil=True)
def _accumulate(parent: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(parent), leaf_values.shape[1]), leaf_values.dtype)
    for node in range(len(parent)):
        own, above = sums[node], sums[parent[node]]
        if node < len(leaf_values):
            for column in range(len(own)):
                own[column] = leaf_values[node, column]
        if parent[node] != node:
            for column in range(len(own)):
                above[column] += own[column]
    return sums


@njit(cache=True, nogil=True)
def _boundary_lengths(leaves: np.ndarray, count: int) -> np.ndarray:
    lengths = np.zeros((count, count), np.int32)
    height, width = leaves.shape
    for y in range(height):
        for x in range(width):
            here = leaves[y, x]
            for other in (leaves[y, min(x + 1, width - 1)], leaves[min(y + 1, height - 1), x]):
                if other != here:
                    lengths[here, other] += 1
                    lengths[other, here] += 1
    return lengths
