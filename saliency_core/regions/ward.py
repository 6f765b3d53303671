"""The fast tree: watershed basins, merged by Ward's criterion on colour."""

import heapq

import cv2
import numpy as np
from numba import njit

from saliency_core.regions.graph import adjacent_pairs, region_sums
from saliency_core.regions.tree import Tree, pruned
from saliency_core.regions.watershed import find_root, watershed

# The 8-bit Lab of OpenCV stretches lightness by 2.55. This undoes that, and stresses chroma,
# which shading and texture disturb less.
_LAB_WEIGHTS = np.array([1 / 2.55, 1.5, 1.5], np.float32)


def colour_tree(pixels: np.ndarray, leaf_count: int) -> Tree:
    lab = cv2.transform(
        cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab).astype(np.float32), np.diag(_LAB_WEIGHTS)
    )
    basins = watershed(lab, smoothing=1.2)
    sizes = np.bincount(basins.ravel()).astype(np.float64)
    colours = region_sums(basins, len(sizes), lab) / sizes[:, None]
    return pruned(
        basins, ward_linkage(adjacent_pairs(basins, len(sizes)), sizes, colours), leaf_count
    )


@njit(cache=True, nogil=True, error_model="numpy")
def ward_linkage(pairs: np.ndarray, sizes: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Merge the adjacent pair that adds least variance, until one region is left.

    The heap holds one entry a region, its best neighbour when last looked at. That is exact:
    of any two adjacent regions, the newer has seen the older. Returns the parent array.
    """
    count = len(sizes)
    parent = np.arange(2 * count - 1, dtype=np.int32)
    merged_into = parent.copy()
    size, colour = np.zeros(2 * count - 1), np.zeros((2 * count - 1, colours.shape[1]))
    for region in range(count):  # np.concatenate is slow to compile
        size[region] = sizes[region]
        for channel in range(colours.shape[1]):
            colour[region, channel] = colours[region, channel]

    # Each region's neighbours are a ring of links, so two regions' rings join in one swap.
    # Link r is the head of region r's ring; it points at the region itself.
    following = np.arange(count + 2 * len(pairs), dtype=np.int32)
    target = following.copy()
    ring = parent.copy()
    for link in range(2 * len(pairs)):
        source = pairs[link // 2, link % 2]
        target[count + link] = pairs[link // 2, 1 - link % 2]
        following[count + link], following[source] = following[source], count + link

    best = np.zeros(2 * count - 1, np.int32)
    seen_in_look = np.full(2 * count - 1, -1, np.int32)
    heap = [(0.0, 0) for _ in range(0)]
    made, look = count, 0
    while made < 2 * count - 1:
        if look < count:
            region = look
        else:
            region = heapq.heappop(heap)[1]
            if parent[region] != region:
                continue
            other = best[region]
            if parent[other] == other:
                size[made] = size[region] + size[other]
                for channel in range(colour.shape[1]):
                    colour[made, channel] = (
                        size[region] * colour[region, channel]
                        + size[other] * colour[other, channel]
                    ) / size[made]
                parent[region] = parent[other] = merged_into[region] = merged_into[other] = made
                first, second = ring[region], ring[other]
                following[first], following[second] = following[second], following[first]
                ring[made] = first
                region = made
                made += 1

        least = np.inf
        previous = ring[region]
        seen_in_look[region] = look
        while following[previous] != ring[region]:
            link = following[previous]
            other = target[link] = find_root(merged_into, target[link])
            if seen_in_look[other] == look:
                following[previous] = following[link]
                continue
            seen_in_look[other] = look
            previous = link
            gap = 0.0
            for channel in range(colour.shape[1]):
                gap += (colour[region, channel] - colour[other, channel]) ** 2
            cost = gap * size[region] * size[other] / (size[region] + size[other])
            if cost < least:
                least, best[region] = cost, other
        heapq.heappush(heap, (least, region))
        look += 1
    return parent
