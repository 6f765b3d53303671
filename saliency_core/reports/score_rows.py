"""A scored pair as a row: what `scores.parquet` shows, and what a later run needs besides."""

from typing import Any

import numpy as np
import pyarrow as pa

from saliency_core.inputs.masks import Mask
from saliency_core.io.documents import FORMAT_VERSION
from saliency_core.metrics.levels import LEVELS
from saliency_core.metrics.photo import SCORES, PhotoScores, score_photo

Row = dict[str, Any]

SHOWN = pa.schema(
    [
        ("name", pa.string()),
        *((key, pa.float64()) for key in ("max_f", "mean_f", "max_e", "mean_e", *SCORES)),
        ("object_share", pa.float64()),
        ("touches_border", pa.bool_()),
        ("map_mean", pa.float64()),
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("resized", pa.bool_()),
        ("mask_digest", pa.string()),
        ("ignored_share", pa.float64()),
        ("is_trimap", pa.bool_()),
        ("greys_read_as", pa.string()),
    ],
    metadata={"format_version": str(FORMAT_VERSION)},
)
STORED = pa.schema(
    [
        *SHOWN,
        ("histograms", pa.binary()),  # from which the curves follow exactly
        ("seconds", pa.float64()),  # that the model took, if one ran
        ("signature", pa.string()),  # of how the pair was scored, and what the listing said of it
        ("digest", pa.string()),  # of how it was scored, and its bytes
    ]
)

_CODEC = pa.Codec("zstd")
_COUNT = np.dtype("<u4")


def score_row(name: str, saliency: np.ndarray, mask: Mask, resized: bool = False) -> Row:
    photo = score_photo(saliency, mask.foreground, mask.ignored, mask.matte)
    (height, width), curves = saliency.shape, photo.curves
    return {
        "name": name,
        "max_f": float(curves["f"].max()),
        "mean_f": float(curves["f"].sum()) / LEVELS,
        "max_e": float(curves["e"].max()),
        "mean_e": float(curves["e"].sum()) / LEVELS,
        **{key: float(value) for key, value in photo.scores.items()},
        "object_share": photo.object_share,
        "touches_border": photo.touches_border,
        "map_mean": photo.map_mean,
        "width": width,
        "height": height,
        "resized": resized,
        **mask_columns(mask),
        "histograms": _CODEC.compress(photo.histograms.astype(_COUNT).tobytes(), asbytes=True),
    }


def mask_columns(mask: Mask) -> Row:
    """The columns that say how the mask was read."""
    return {
        "mask_digest": mask.digest(),
        "ignored_share": 0.0 if mask.ignored is None else float(mask.ignored.mean()),
        "is_trimap": mask.is_trimap,
        "greys_read_as": mask.greys_read_as,
    }


def named_scores(row: Row) -> tuple[str, PhotoScores]:
    counts = _CODEC.decompress(row["histograms"], 2 * LEVELS * _COUNT.itemsize, asbytes=True)
    return row["name"], PhotoScores(
        np.frombuffer(counts, _COUNT).astype(np.int64).reshape(2, LEVELS),
        {key: row[key] for key in SCORES},
        row["object_share"],
        row["touches_border"],
        row["map_mean"],
    )
