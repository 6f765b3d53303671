"""Ultrametric contour maps: regions merged across their weakest boundary, and `ucm2` files."""

import heapq
import io
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.io import loadmat, whosmat

from saliency_core.errors import PictureError
from saliency_core.regions.tree import Tree, pruned

MAX_UCM_PIXELS = 16_000_000
MAX_UCM_REGIONS = 200_000


@dataclass(frozen=True)
class Hierarchy:
    """The whole tree over the finest regions, and the rising contour strength of its merges."""

    tree: Tree
    strengths: np.ndarray

    def threshold(self, strength: float) -> np.ndarray:
        """The label map that is left when only stronger contours are kept."""
        return self.tree.cut(1 + int(np.count_nonzero(self.strengths > strength)))


def merge_by_contour(labels: np.ndarray, right: np.ndarray, below: np.ndarray) -> Hierarchy:
    """Merge the two regions whose common boundary is weakest on average, until one is left.

    `right` (H, W-1) and `below` (H-1, W) are the strengths of the sides between pixels.
    This is the order of Eq. 1 of the HARF paper.
    """
    count = int(labels.max()) + 1
    borders: list[dict[int, tuple[float, int]]] = [{} for _ in range(count)]
    heap = []
    for first, second, total, length in _arcs(labels, count, right, below):
        borders[first][second] = borders[second][first] = (total, length)
        heap.append((total / length, length, first, second))
    heapq.heapify(heap)

    parent = np.arange(2 * count - 1, dtype=np.int32)
    node_of = list(range(count))
    strengths: list[float] = []
    while heap:
        strength, length, kept, gone = heapq.heappop(heap)
        # A boundary only ever grows, so its length tells whether the entry is out of date.
        if gone not in borders[kept] or borders[kept][gone][1] != length:
            continue
        if len(borders[kept]) < len(borders[gone]):
            kept, gone = gone, kept
        del borders[kept][gone], borders[gone][kept]
        for other, (total, length) in borders[gone].items():
            own_total, own_length = borders[kept].get(other, (0.0, 0))
            total, length = total + own_total, length + own_length
            borders[kept][other] = borders[other][kept] = (total, length)
            del borders[other][gone]
            heapq.heappush(heap, (total / length, length, kept, other))
        borders[gone].clear()
        made = count + len(strengths)
        parent[node_of[kept]] = parent[node_of[gone]] = made
        node_of[kept] = made
        strengths.append(strength)
    # Means of means cannot fall, but for rounding.
    return Hierarchy(Tree(labels, parent), np.maximum.accumulate(np.array(strengths)))


def read_ucm(data: bytes) -> np.ndarray:
    """The `ucm2` of a MATLAB file: (2H+1, 2W+1), with pixels at odd indices and sides between."""
    try:
        shapes = {name: shape for name, shape, _ in whosmat(io.BytesIO(data))}
        _check_shape(shapes.get("ucm2"))
        ucm2 = loadmat(io.BytesIO(data), variable_names=["ucm2"])["ucm2"]
    except (PictureError, MemoryError):
        raise
    except NotImplementedError:
        raise PictureError("Unsupported format: MATLAB 7.3. Save the ucm2 with -v7.") from None
    except Exception:  # SciPy's reader has no exception type for a damaged file.
        raise PictureError("Not a ucm2 file: it is damaged, or not a MATLAB file.") from None
    if not isinstance(ucm2, np.ndarray) or ucm2.dtype.kind not in "fiu":
        raise PictureError("Not a ucm2 file: `ucm2` is not a full matrix of real numbers.")
    if not np.isfinite(ucm2).all() or ucm2.min() < 0:
        raise PictureError("Not a ucm2 file: some strengths are negative or not finite.")
    if ucm2[1::2, 1::2].any():
        raise PictureError("Not a ucm2 file: contours cover pixels. Save it as 'doubleSize'.")
    return ucm2


def ucm_hierarchy(ucm2: np.ndarray) -> Hierarchy:
    """The hierarchy that a `ucm2` draws, at the size of the photo that it was made from."""
    open_cells = ucm2[1:-1, 1:-1] == 0
    open_cells[1::2, 1::2] = False  # Regions do not meet through a corner.
    regions, count = ndimage.label(open_cells)
    if count > MAX_UCM_REGIONS:
        raise PictureError(f"Too large: a ucm2 may have {MAX_UCM_REGIONS:,} regions at most.")
    return merge_by_contour(regions[::2, ::2] - 1, ucm2[1::2, 2:-1:2], ucm2[2:-1:2, 1::2])


def ucm_tree(ucm2: np.ndarray, shape: tuple[int, ...], leaf_count: int) -> Tree:
    """The top `leaf_count` regions of a `ucm2` that still hold a pixel at the working `shape`."""
    height, width = ucm2.shape[0] // 2, ucm2.shape[1] // 2
    rows, columns = shape[:2]
    # Either size may have been rounded by a pixel when it was scaled.
    if abs(height * columns - width * rows) > height + width + rows + columns:
        raise PictureError(
            f"Wrong ucm2: it was made for {width}×{height} pixels, not for this photo's shape."
        )
    tree = ucm_hierarchy(ucm2).tree
    nearest_rows = (2 * np.arange(rows) + 1) * height // (2 * rows)
    nearest_columns = (2 * np.arange(columns) + 1) * width // (2 * columns)
    tree = _without_empty_leaves(
        Tree(tree.leaves[np.ix_(nearest_rows, nearest_columns)], tree.parent)
    )
    return pruned(tree.leaves, tree.parent, leaf_count)


def _check_shape(shape: tuple[int, ...] | None) -> None:
    if shape is None:
        raise PictureError("Not a ucm2 file: it has no variable named `ucm2`.")
    if len(shape) != 2 or any(side < 3 or side % 2 == 0 for side in shape):
        raise PictureError(f"Not a ucm2 file: its shape is {shape}, not (2H+1, 2W+1).")
    if (shape[0] // 2) * (shape[1] // 2) > MAX_UCM_PIXELS:
        raise PictureError(
            f"Too large: the limit for a ucm2 is a photo of {MAX_UCM_PIXELS // 10**6} megapixels."
        )


def _arcs(
    labels: np.ndarray, count: int, right: np.ndarray, below: np.ndarray
) -> list[tuple[int, int, float, int]]:
    """Each pair of adjacent regions, with its boundary's summed strength and length."""
    keys, strengths = [], []
    for near, far, sides in (
        (labels[:, :-1], labels[:, 1:], right),
        (labels[:-1], labels[1:], below),
    ):
        differ = near != far
        ends = np.sort([near[differ], far[differ]], axis=0).astype(np.int64)
        keys.append(ends[0] * count + ends[1])
        strengths.append(sides[differ])
    pairs, arc, lengths = np.unique(np.concatenate(keys), return_inverse=True, return_counts=True)
    columns = (pairs // count, pairs % count, np.bincount(arc, np.concatenate(strengths)), lengths)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _without_empty_leaves(tree: Tree) -> Tree:
    """The same merges in the same order, less those that have nothing on one side."""
    filled = tree.areas > 0
    kept = np.bincount(tree.parent[:-1][filled[:-1]], minlength=len(filled)) == 2
    kept[: tree.leaf_count] = filled[: tree.leaf_count]
    renumbered = (np.cumsum(kept) - 1).astype(np.int32)
    next_kept = np.full(len(kept), renumbered[-1])
    for node in range(len(kept) - 2, -1, -1):
        above = tree.parent[node]
        next_kept[node] = renumbered[above] if kept[above] else next_kept[above]
    return Tree(renumbered[tree.leaves], next_kept[kept])
