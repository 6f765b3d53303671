"""What travels between the CPU steps and the device. Nothing here imports PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from saliency_core.errors import PictureError
from saliency_core.features.views import Extent


@dataclass(frozen=True)
class WeightedSums:
    """A sparse matrix: output row i sums the rows `indices[starts[i]:starts[i + 1]]`, weighted."""

    indices: np.ndarray
    starts: np.ndarray
    weights: np.ndarray

    @classmethod
    def averaging(cls, counts: np.ndarray) -> "WeightedSums":
        """The sums that take a mean for each row of `counts`, weighted by its entries."""
        rows, indices = np.divmod(np.flatnonzero(counts > 0), counts.shape[1])
        weights = counts[rows, indices]
        return cls(
            indices.astype(np.int32),
            np.searchsorted(rows, np.arange(len(counts))).astype(np.int32),
            (weights / np.bincount(rows, weights)[rows]).astype(np.float32),
        )

    @classmethod
    def stacked(cls, each: Sequence["WeightedSums"], inputs: int, outputs: int) -> "WeightedSums":
        """One matrix for a batch, with so many rows in and out for each photo. Spare rows are 0."""
        sizes = np.array([len(sums.indices) for sums in each], np.int32)
        starts = np.repeat(sizes[:, None], outputs, axis=1)
        for row, sums in zip(starts, each, strict=True):
            row[: len(sums.starts)] = sums.starts
        return cls(
            np.concatenate([sums.indices + photo * inputs for photo, sums in enumerate(each)]),
            (starts + (sizes.cumsum(dtype=np.int32) - sizes)[:, None]).ravel(),
            np.concatenate([sums.weights for sums in each]),
        )

    def of(self, rows: np.ndarray) -> np.ndarray:
        ends = np.append(self.starts, len(self.indices))
        matrix = csr_array((self.weights, self.indices, ends), (len(self.starts), len(rows)))
        return matrix @ rows


@dataclass(frozen=True)
class RegionGraph:
    """Which distances the contrasts need."""

    leaf_count: int
    neighbours: np.ndarray
    """Positions in a flattened nodes × leaves table."""
    border: np.ndarray

    @property
    def node_count(self) -> int:
        return 2 * self.leaf_count - 1


@dataclass(frozen=True)
class TokenRequest:
    """One pass of the backbone over the photo, pooled over regions."""

    square: np.ndarray
    guide: np.ndarray
    """The photo at the size of the token head's output."""
    cells_to_leaves: WeightedSums
    leaves_to_nodes: WeightedSums
    graph: RegionGraph
    keep_tokens: bool
    source: np.ndarray | None = None
    """The photo that closer looks are cut from."""


@dataclass(frozen=True)
class CropRequest:
    """One pass of the backbone for each node's box, as in the HARF paper."""

    pixels: np.ndarray
    boxes: np.ndarray
    graph: RegionGraph


DeepRequest = TokenRequest | CropRequest


@dataclass(frozen=True)
class Look:
    """A further pass of the backbone and the token head, over a part of the photo."""

    box: Extent
    is_tile: bool = False
    """A tile shows only a part of the subject."""
    mirrored: bool = False
    """Whether the network sees it so. Its errors then differ more from the first look's."""
    score: np.ndarray | None = None
    """The head's logits, the right way round."""


@dataclass(frozen=True)
class DeepDistances:
    to_neighbours: np.ndarray
    """Layers × `tree.neighbours`."""
    to_border: np.ndarray
    """Layers × nodes: Eq. 6."""
    tokens: np.ndarray | None = None
    """Grid × grid × channels in int8, where they were asked for."""
    token_scales: np.ndarray | None = None
    """What each channel of `tokens` is to be multiplied by."""
    score: np.ndarray | None = None
    """The token head's logits, where a head was given."""
    looks: tuple[Look, ...] = ()


def require_finite(*arrays: np.ndarray | None) -> None:
    """A tree of the regressor would take NaN for a small number, and give a plausible map."""
    if not all(array is None or np.isfinite(array).all() for array in arrays):
        raise PictureError(
            "Not a number: the model gave NaN or infinity. Check its weights, "
            "or set SALIENCY_FLOAT32=1."
        )
