"""The boosted regressor as plain arrays, so that predicting needs no LightGBM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit


@dataclass(frozen=True)
class Forest:
    """Splits and leaves of all trees, in one table. A split's two children lie side by side."""

    roots: np.ndarray
    feature: np.ndarray
    """The column that a split tests, or -1 at a leaf."""
    number: np.ndarray
    """A split's threshold, or a leaf's value."""
    left: np.ndarray

    @classmethod
    def from_lightgbm(cls, dump: dict[str, Any]) -> "Forest":
        nodes = [tree["tree_structure"] for tree in dump["tree_info"]]
        roots = np.arange(len(nodes), dtype=np.int32)
        left = []
        for node in nodes:  # The list grows as it is read: breadth first.
            left.append(len(nodes))
            if "split_feature" in node:
                nodes.extend((node["left_child"], node["right_child"]))
        return cls(
            roots,
            np.array([node.get("split_feature", -1) for node in nodes], np.int32),
            np.array([node.get("threshold", node.get("leaf_value")) for node in nodes], np.float64),
            np.array(left, np.int32),
        )

    def __add__(self, other: "Forest") -> "Forest":
        """The trees of both."""
        shift = np.int32(len(self.feature))
        return Forest(
            np.concatenate([self.roots, other.roots + shift]),
            np.concatenate([self.feature, other.feature]),
            np.concatenate([self.number, other.number]),
            np.concatenate([self.left, other.left + shift]),
        )

    def fits(self, width: int) -> bool:
        """Whether every walk ends inside the table and reads inside a row of this width."""
        count = len(self.feature)
        splits = np.flatnonzero(self.feature >= 0)
        return bool(
            len(self.number) == len(self.left) == count
            and (self.feature < width).all()
            and ((self.roots >= 0) & (self.roots < count)).all()
            and ((self.left[splits] > splits) & (self.left[splits] < count - 1)).all()
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The sum over trees (Eq. 7) for each row."""
        return _sum_of_trees(rows, self.roots, self.feature, self.number, self.left)


NO_TREES = Forest.from_lightgbm({"tree_info": []})


@njit(cache=True, nogil=True)
def _sum_of_trees(
    rows: np.ndarray, roots: np.ndarray, feature: np.ndarray, number: np.ndarray, left: np.ndarray
) -> np.ndarray:
    sums = np.zeros(len(rows))
    for row in range(len(rows)):
        for root in roots:
            node = root
            while feature[node] >= 0:
                node = left[node] + (rows[row, feature[node]] > number[node])
            sums[row] += number[node]
    return sums
