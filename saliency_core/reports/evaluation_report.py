"""The pages that show evaluations and comparisons."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import cv2
import numpy as np

from saliency_core.metrics.levels import Stretch
from saliency_core.metrics.totals import FIGURES, RESAMPLES, SIZE_GROUPS
from saliency_core.reports.comparison import FLAG, USUAL_FIGURES, Comparison
from saliency_core.reports.curves import f_curves, pr_curves, svg_uri
from saliency_core.reports.evaluation import GROUP_FIGURES, Evaluation
from saliency_core.reports.evaluation_tables import heading
from saliency_core.reports.pages import data_uri, picture_uri, render_page

WORST, BEST = 8, 4
THUMBNAIL = 220
ERROR_COLOURS = {"found": (200, 205, 213), "missed": (0, 114, 178), "false alarm": (230, 120, 0)}

_SIZES = {"empty": "no object"} | {
    key: f"{100 * least:.0f}–{most:.0%}"
    for (_, least), (key, most) in pairwise(SIZE_GROUPS.items())
}
_SHARED = {
    "names": FIGURES,
    "heading": heading,
    "resamples": RESAMPLES,
    "pr_curves": pr_curves,
    "f_curves": f_curves,
    "svg_uri": svg_uri,
}


def evaluation_report(evaluations: Sequence[Evaluation], notes: Sequence[str] = ()) -> str:
    first = evaluations[0]
    return render_page(
        "evaluation.html",
        title=f"{first.method} on {', '.join(each.dataset for each in evaluations)}",
        evaluations=evaluations,
        notes=notes,
        usual=USUAL_FIGURES,
        sizes=_SIZES,
        group_figures=GROUP_FIGURES,
        colours=ERROR_COLOURS,
        **_SHARED,
    )


def comparison_report(table: Comparison, figures: Mapping[str, bytes]) -> str:
    maps = {dataset: data_uri(png, "image/png") for dataset, png in figures.items()}
    return render_page(
        "comparison.html", title="Methods compared", table=table, maps=maps, flag=FLAG, **_SHARED
    )


def example_pictures(
    saliency: np.ndarray,
    mask: np.ndarray,
    photo: np.ndarray | None,
    ignored: np.ndarray | None = None,
) -> dict[str, str]:
    """Thumbnails of the photo, if there is one, the map, the mask and where they differ."""
    scale = min(1, THUMBNAIL / max(mask.shape))
    size = max(1, round(mask.shape[1] * scale)), max(1, round(mask.shape[0] * scale))

    def small(pixels: np.ndarray) -> np.ndarray:
        return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)

    known = np.ones_like(mask) if ignored is None else ~ignored
    stretch = Stretch.of(saliency[known])
    stretched = cv2.LUT(saliency, np.rint(stretch.values * 255).astype(np.uint8))
    parts = stretched * mask, (255 - stretched) * mask, stretched * (known & ~mask)
    ink = np.dstack([small(part) for part in parts]) / 255
    errors = 255 - ink @ (255 - np.array(list(ERROR_COLOURS.values())))
    pictures = {} if photo is None else {"photo": small(photo)}
    pictures |= {
        "map": small(saliency),
        "mask": small(np.where(known, mask * np.uint8(255), np.uint8(128))),
        "errors": errors.clip(0, 255).astype(np.uint8),
    }
    return {kind: picture_uri(pixels) for kind, pixels in pictures.items()}
