"""Nested layers of regions, merged by scale (Yan et al., CVPR 2013, section 3.1).

A region's scale is the side of the largest square that fits inside it (Eq. 1).
"""

import heapq
from collections.abc import Sequence

import numpy as np
from numba import njit

from saliency_core.regions.graph import adjacent_pairs
from saliency_core.regions.watershed import find_root


def merge_by_scale(
    leaves: np.ndarray, colour_sums: np.ndarray, thresholds: Sequence[float]
) -> list[np.ndarray]:
    """For each ascending threshold, the region 0..n-1 that every leaf belongs to.

    `leaves` is an (H, W) label map and `colour_sums` has the total colour of each leaf. While
    any region's scale is below the threshold, the one of least scale (then of least area) joins
    the neighbour nearest to it in mean colour. Merging stops early when one region is left.
    """
    count = len(colour_sums)
    pairs = adjacent_pairs(leaves, count)
    roots = _merge(
        np.ascontiguousarray(leaves, dtype=np.int32),
        np.array(colour_sums, dtype=np.float64, order="C"),
        pairs,
        np.array(thresholds, dtype=np.float64),
    )
    return [(np.cumsum(root == np.arange(count), dtype=np.int32) - 1)[root] for root in roots]


@njit(cache=True, nogil=True)
def _merge(
    leaves: np.ndarray, colour_sums: np.ndarray, pairs: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    # A region is named by its lowest leaf, and its leaves form a ring through `following`.
    count = len(colour_sums)
    parent = np.arange(count, dtype=np.int32)
    following = parent.copy()
    starts, neighbours = _neighbour_lists(pairs, count)
    area, box, scale = _measure_leaves(leaves, count)
    colour = colour_sums / area.reshape(count, 1)

    # Merging never lowers a scale. So a merged region queues under its parts' scale, and is
    # measured only when it comes first.
    measured = np.ones(count, np.bool_)
    area_step, scale_step = count, count * (leaves.size + 1)
    queue = [scale[leaf] * scale_step + area[leaf] * area_step + leaf for leaf in range(count)]
    heapq.heapify(queue)

    roots = np.empty((len(thresholds), count), np.int32)
    for layer, threshold in enumerate(thresholds):
        while area[0] < leaves.size and queue[0] // scale_step < threshold:
            queued_area, region = divmod(heapq.heappop(queue) % scale_step, area_step)
            if parent[region] != region or area[region] != queued_area:
                continue
            if measured[region]:
                other = _nearest(region, parent, following, starts, neighbours, colour)
                region, gone = min(region, other), max(region, other)
                parent[gone] = region
                following[region], following[gone] = following[gone], following[region]
                area[region] += area[gone]
                for channel in range(colour.shape[1]):
                    colour_sums[region, channel] += colour_sums[gone, channel]
                    colour[region, channel] = colour_sums[region, channel] / area[region]
                for axis in range(2):
                    box[region, 0, axis] = min(box[region, 0, axis], box[gone, 0, axis])
                    box[region, 1, axis] = max(box[region, 1, axis], box[gone, 1, axis])
                scale[region] = max(scale[region], scale[gone])
                measured[region] = False
            else:
                scale[region] = _largest_square(region, leaves, parent, following, box)
                measured[region] = True
            heapq.heappush(queue, scale[region] * scale_step + area[region] * area_step + region)
        for leaf in range(count):
            roots[layer, leaf] = find_root(parent, leaf)
    return roots


@njit(cache=True, nogil=True)
def _neighbour_lists(pairs: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours of a leaf are `neighbours[starts[leaf] : starts[leaf + 1]]`."""
    starts = np.cumsum(np.bincount(pairs.ravel(), minlength=count + 1))
    neighbours = np.empty(pairs.size, np.int32)
    for index in range(len(pairs)):
        for end in range(2):
            starts[pairs[index, end]] -= 1
            neighbours[starts[pairs[index, end]]] = pairs[index, 1 - end]
    return starts, neighbours


@njit(cache=True, nogil=True)
def _measure_leaves(leaves: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each leaf's area, its first and last (y, x), and its scale."""
    height, width = leaves.shape
    area = np.zeros(count, np.int64)
    scale = np.zeros(count, np.int64)
    box = np.zeros((count, 2, 2), np.int32)
    box[:, 0] = max(height, width)
    # The side of the largest one-label square that ends at each pixel of the last two rows.
    above, sides = np.ones(width, np.int32), np.ones(width, np.int32)
    for y in range(height):
        above, sides = sides, above
        for x in range(width):
            leaf = leaves[y, x]
            if y > 0 and x > 0:
                same = (
                    (leaves[y, x - 1] == leaf)
                    & (leaves[y - 1, x] == leaf)
                    & (leaves[y - 1, x - 1] == leaf)
                )
                sides[x] = 1 + same * min(sides[x - 1], above[x], above[x - 1])
            scale[leaf] = max(scale[leaf], sides[x])
            area[leaf] += 1
            box[leaf, 0, 0], box[leaf, 0, 1] = min(box[leaf, 0, 0], y), min(box[leaf, 0, 1], x)
            box[leaf, 1, 0], box[leaf, 1, 1] = y, max(box[leaf, 1, 1], x)
    return area, box, scale


@njit(cache=True, nogil=True)
def _largest_square(
    region: int, leaves: np.ndarray, parent: np.ndarray, following: np.ndarray, box: np.ndarray
) -> int:
    # Point every leaf straight at the region, so that one look-up tells what is inside.
    leaf = following[region]
    while leaf != region:
        parent[leaf] = region
        leaf = following[leaf]

    left, right = box[region, 0, 1], box[region, 1, 1] + 1
    sides = np.zeros(right - left, np.int32)
    largest = 0
    for y in range(box[region, 0, 0], box[region, 1, 0] + 1):
        row = leaves[y, left:right]
        side = diagonal = 0
        for x in range(len(row)):
            above = sides[x]
            side = (parent[np.uint32(row[x])] == region) * (min(side, min(above, diagonal)) + 1)
            sides[x], diagonal = side, above
            largest = max(largest, side)
    return largest


@njit(cache=True, nogil=True)
def _nearest(
    region: int,
    parent: np.ndarray,
    following: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    colour: np.ndarray,
) -> int:
    """The adjacent region of the most similar colour, and the lowest of several such."""
    least, nearest = np.inf, region
    leaf = region
    while True:
        for index in range(starts[leaf], starts[leaf + 1]):
            other = find_root(parent, neighbours[index])
            if other == region:
                continue
            distance = 0.0
            for channel in range(colour.shape[1]):
                distance += (colour[region, channel] - colour[other, channel]) ** 2
            if distance < least or (distance == least and other < nearest):
                least, nearest = distance, other
        leaf = following[leaf]
        if leaf == region:
            return nearest
