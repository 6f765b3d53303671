"""Colour, texture and position of every node: one pass over the pixels, then sums up the tree."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numba import njit

from saliency_core.features.texture import leung_malik_responses, local_binary_patterns
from saliency_core.regions.graph import region_sums
from saliency_core.regions.tree import Tree

COLOUR_SPACES = ("rgb", "hsv", "lab")
CHANNELS = (*(f"{space}_{letter}" for space in COLOUR_SPACES for letter in space), "lbp")


@dataclass(frozen=True)
class Appearance:
    """Each array has a row for each node, and holds means over the node's pixels."""

    colours: dict[str, np.ndarray]
    histograms: dict[str, np.ndarray]
    variances: dict[str, np.ndarray]
    columns: np.ndarray
    """How many of the node's pixels lie in each column of the photo."""
    rows: np.ndarray


def measure_appearance(pixels: np.ndarray, tree: Tree, bins: int, filter_bank: bool) -> Appearance:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    spaces = (
        np.array(pixels, order="C"),
        cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL),
        cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab),
    )
    sums, squares, colour_counts, pattern_counts, columns, rows = map(
        tree.accumulate,
        _leaf_totals(tree.leaves, tree.leaf_count, spaces, local_binary_patterns(grey), bins),
    )
    areas = tree.areas[:, None]
    means = sums / areas / 255
    variances = dict(zip(CHANNELS, (squares / areas / 255**2 - means**2).T, strict=True))
    if filter_bank:
        responses = leung_malik_responses(grey)
        mean, mean_square = (
            tree.accumulate(region_sums(tree.leaves, tree.leaf_count, values)) / areas
            for values in (responses, responses**2)
        )
        variances |= {f"filter_{i}": value for i, value in enumerate((mean_square - mean**2).T)}
    share = (1 / areas).astype(np.float32)
    histograms = {name: colour_counts[:, i] * share for i, name in enumerate(COLOUR_SPACES)}
    return Appearance(
        colours={name: means[:, 3 * i : 3 * i + 3] for i, name in enumerate(COLOUR_SPACES)},
        histograms=histograms | {"lbp": pattern_counts * share},
        variances=variances,
        columns=columns,
        rows=rows,
    )


def kernels_are_compiled() -> bool:
    """Whether Numba's cache is of this install, judged by one kernel that every recipe runs."""
    source = Path(__file__)
    indexes = Path(str(_leaf_totals.stats.cache_path)).glob(f"{source.stem}.*.nbi")
    return any(index.stat().st_mtime >= source.stat().st_mtime for index in indexes)


@njit(cache=True, nogil=True)
def _leaf_totals(
    leaves: np.ndarray, count: int, spaces: tuple[np.ndarray, ...], patterns: np.ndarray, bins: int
) -> tuple[np.ndarray, ...]:
    height, width = leaves.shape
    sums = np.zeros((count, 10), np.int64)
    squares = np.zeros((count, 10), np.int64)
    colour_counts = np.zeros((count, 3, bins**3), np.float32)
    pattern_counts = np.zeros((count, 256), np.float32)
    columns = np.zeros((count, width), np.int32)
    rows = np.zeros((count, height), np.int32)
    for space in range(3):
        colours = spaces[space]
        for y in range(height):
            for x in range(width):
                leaf = np.uint32(leaves[y, x])
                cell = np.int64(0)
                for channel in range(3):
                    value = np.int64(colours[y, x, channel])
                    sums[leaf, 3 * space + channel] += value
                    squares[leaf, 3 * space + channel] += value * value
                    cell = cell * bins + (value * bins >> 8)
                colour_counts[leaf, space, cell] += 1
    for y in range(height):
        for x in range(width):
            leaf, code = np.uint32(leaves[y, x]), np.int64(patterns[y, x])
            sums[leaf, 9] += code
            squares[leaf, 9] += code * code
            pattern_counts[leaf, code] += 1
            columns[leaf, x] += 1
            rows[leaf, y] += 1
    return sums, squares, colour_counts, pattern_counts, columns, rows
