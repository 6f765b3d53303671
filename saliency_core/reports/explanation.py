"""A method's steps for one photo, as one picture."""

from typing import TYPE_CHECKING, NamedTuple, cast

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from saliency_core.errors import UsageError
from saliency_core.models.base import Model
from saliency_core.models.hs import HierarchicalSaliency, HsTrace
from saliency_core.models.network import NetworkModel
from saliency_core.regions.graph import region_sums

if TYPE_CHECKING:
    from saliency_core.models.harf import Harf, Trace

CUTS = (32, 12, 4)
PANEL_SIDE = 480
CAPTION_HEIGHT = 28
CAPTION_WIDTH = 280
MARGIN = 12


class Panel(NamedTuple):
    caption: str
    picture: np.ndarray
    """RGB uint8, with PANEL_SIDE as its longer side."""


def explain(model: Model, pixels: np.ndarray, companion: bytes | None = None) -> Image.Image:
    """The regions, the scores along the way and the map of an RGB uint8 photo."""
    if isinstance(model, HierarchicalSaliency):
        return lay_out(hs_panels(model.trace(pixels)))
    if isinstance(model, NetworkModel):
        raise UsageError(f"{model.id} is one network, so it has no steps to draw.")
    return lay_out(harf_panels(cast("Harf", model).trace(pixels, companion)))


def hs_panels(trace: HsTrace) -> list[list[Panel]]:
    layers = list(enumerate(trace.layers, start=1))
    return [
        _overview(trace.pixels, trace.leaves, trace.map),
        [_regions(f"Layer {number}", layer.labels, trace.pixels) for number, layer in layers],
        [_scores(f"Cue of layer {number}", _brightest(layer.cue_map)) for number, layer in layers],
    ]


def harf_panels(trace: "Trace") -> list[list[Panel]]:
    scores = {"Score of the tokens": trace.token_map, "Score of the leaves": trace.leaf_map}
    return [
        _overview(trace.pixels, trace.tree.leaves, trace.map),
        [_regions("Cut of the tree", trace.tree.cut(count), trace.pixels) for count in CUTS],
        [_scores(caption, values) for caption, values in scores.items() if values is not None],
    ]


def lay_out(rows: list[list[Panel]]) -> Image.Image:
    height, width, _ = rows[0][0].picture.shape
    across, down = max(width, CAPTION_WIDTH) + MARGIN, CAPTION_HEIGHT + height + MARGIN
    sheet = Image.new("RGB", (MARGIN + across * max(map(len, rows)), down * len(rows)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for row, panels in enumerate(rows):
        for column, (caption, picture) in enumerate(panels):
            left, top = MARGIN + column * across, CAPTION_HEIGHT + row * down
            draw.text((left, top - 4), caption, fill="black", font=font, anchor="ld")
            sheet.paste(Image.fromarray(picture), (left, top))
    return sheet


def _overview(pixels: np.ndarray, leaves: np.ndarray, saliency: np.ndarray) -> list[Panel]:
    photo = Image.fromarray(pixels).resize(_panel_size(pixels))
    return [
        Panel("Photo", np.asarray(photo)),
        _regions("Leaves", leaves, pixels),
        _scores("Final map", saliency),
    ]


def _regions(name: str, labels: np.ndarray, pixels: np.ndarray) -> Panel:
    """Each region in its mean colour, outlined."""
    count = int(labels.max()) + 1
    colours = region_sums(labels, count, pixels) / np.bincount(labels.ravel())[:, None]
    shown = _fitted(labels)
    picture = colours[shown]
    edges = np.diff(shown, axis=0, prepend=shown[:1]) | np.diff(shown, axis=1, prepend=shown[:, :1])
    under = picture[edges != 0]
    # Outlines must show on dark and on light regions, yet not hide thousands of small ones.
    ink = np.where(under.mean(axis=1, keepdims=True) < 80, 255, 0)
    picture[edges != 0] = under + (ink - under) * (0.25 if count > 1000 else 0.6)
    caption = f"{name}: {count:,} region{'s' if count > 1 else ''}"
    return Panel(caption, np.rint(picture).astype(np.uint8))


def _scores(caption: str, values: np.ndarray) -> Panel:
    grey = np.rint(255 * _fitted(values).clip(0, 1)).astype(np.uint8)
    return Panel(caption, np.dstack([grey] * 3))


def _brightest(values: np.ndarray) -> np.ndarray:
    return values / (values.max() or 1)


def _fitted(plane: np.ndarray) -> np.ndarray:
    return cv2.resize(plane, _panel_size(plane), interpolation=cv2.INTER_NEAREST_EXACT)


def _panel_size(picture: np.ndarray) -> tuple[int, int]:
    height, width = picture.shape[:2]
    scale = PANEL_SIDE / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))
