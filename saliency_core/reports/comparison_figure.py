"""The figure of papers: a row for each photo, with its mask and each method's map."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image, ImageDraw, ImageFont, ImageOps

from saliency_core.reports.evaluation_report import THUMBNAIL

PHOTOS = 8
_GAP, _HEADING, _LETTERS = 4, 30, 18


def most_different(scores: Sequence[pa.Table]) -> list[str]:
    """The names on which S-measure has the widest range, from tables of the same names."""
    spread = np.ptp([each["s_measure"].to_numpy() for each in scores], axis=0)
    return pc.take(scores[0]["name"], np.argsort(-spread, kind="stable")[:PHOTOS]).to_pylist()


def draw_figure(headings: Sequence[str], rows: Sequence[Sequence[str | None]]) -> bytes:
    """A PNG of thumbnails, which are given as data URIs."""
    cells = [[_opened(uri) if uri else None for uri in row] for row in rows]
    heights = [max(cell.height for cell in row if cell) + _GAP for row in cells]
    step = THUMBNAIL + _GAP
    figure = Image.new("RGB", (step * len(headings), _HEADING + sum(heights)), "white")
    pen = ImageDraw.Draw(figure)
    for column, heading in enumerate(headings):
        fitting = _LETTERS * THUMBNAIL / max(1, ImageFont.load_default(_LETTERS).getlength(heading))
        middle = step * column + step / 2, _HEADING / 2
        pen.text(middle, heading, "black", font_size=max(6, min(_LETTERS, fitting)), anchor="mm")
    top = _HEADING
    for row, height in zip(cells, heights, strict=True):
        for column, cell in enumerate(row):
            if cell:
                figure.paste(cell, (step * column + (step - cell.width) // 2, top))
        top += height
    encoded = io.BytesIO()
    figure.save(encoded, "PNG")
    return encoded.getvalue()


def _opened(uri: str) -> Image.Image:
    picture = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
    return ImageOps.contain(picture, (THUMBNAIL, THUMBNAIL))
