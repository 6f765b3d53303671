"""The page that shows what a training learned, on photos that were held out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from saliency_core.inputs.masks import Mask
from saliency_core.io import files, urls
from saliency_core.regions.scaling import resize, shrink
from saliency_core.reports.escaping import one_line
from saliency_core.reports.pages import picture_uri, render_page

PAGE = "training.html"
_MOST_EXAMPLES = 24
_AREA = 40_000
_VEIL, _VEILED = np.array([20, 40, 90]), 0.75


class Example(NamedTuple):
    """One photo under each of its masks."""

    name: str
    pictures: dict[str, str]
    """The `src` of each picture, by its caption."""
    iou: float

    @classmethod
    def of(
        cls,
        name: str,
        pixels: np.ndarray,
        marked: Mapping[str, tuple[np.ndarray, float]],
        truth: Mask,
    ) -> Self:
        """`marked` has each model's mask and its IoU by a title, with the new model last."""
        small, has_subject = shrink(pixels, _AREA), truth.foreground.any()
        pictures = {
            f"{title}: IoU {iou:.2f}" if has_subject else title: _veiled(small, mask)
            for title, (mask, iou) in marked.items()
        }
        pictures["Truth" if has_subject else "Truth: empty"] = _veiled(small, truth.foreground)
        new, iou = [*marked.values()][-1]
        return cls(one_line(name), pictures, iou if has_subject else float(not new.any()))


def write_page(
    folder: str,
    heading: str,
    table: Sequence[Sequence[str]],
    sentences: Sequence[str],
    examples: Sequence[Example],
) -> None:
    """Write the page into a model's folder. Of many examples, it shows an even spread."""
    ranked = sorted(examples, key=lambda example: example.iou)
    places = np.linspace(0, len(ranked) - 1, min(len(ranked), _MOST_EXAMPLES)).round().astype(int)
    page = render_page(
        "training.html",
        title="What the model learned",
        heading=heading,
        table=table,
        sentences=sentences,
        examples=[ranked[place] for place in places],
    )
    files.write_bytes(urls.join(folder, PAGE), page.encode())


def _veiled(small: np.ndarray, mask: np.ndarray) -> str:
    """The photo, darkened outside the mask."""
    inside = resize((mask > 0) * np.uint8(255), *small.shape[:2])[..., None] / 255
    return picture_uri((small + _VEILED * (1 - inside) * (_VEIL - small)).astype(np.uint8))
