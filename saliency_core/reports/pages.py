"""Self-contained HTML pages: one layout, one style, and everything escaped unless marked safe."""

import base64
import io
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image


def render_page(template: str, **values: Any) -> str:
    """Fill a template of `templates/`. Pages extend `base.html`, which needs a `title`."""
    return _environment().get_template(template).render(**values)


def picture_uri(pixels: np.ndarray) -> str:
    """A small grey, RGB or RGBA picture as the `src` of an image."""
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "WEBP", quality=80)
    return data_uri(encoded.getvalue(), "image/webp")


def data_uri(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("saliency_core.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    return environment
