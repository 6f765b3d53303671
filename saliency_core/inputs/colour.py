"""To sRGB, for pictures that describe their colours by something other than an RGB profile."""

import io
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageCms

# The codes are those of ITU-T H.273.
_LINEAR, _PQ, _HLG = 8, 16, 18
_TO_SRGB_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
"""From BT.2020 and from Display P3."""
_WHITE_NITS = 203
"""Paper white in HDR, by ITU-R BT.2408."""
_KNEE = 0.8
"""HDR light above this share of paper white is compressed into what is left."""

Conversion = Callable[[np.ndarray], np.ndarray]


def srgb_conversion(info: Mapping[Any, Any]) -> Conversion | None:
    """From a picture's uint8 or uint16 RGB to uint8 sRGB, or None if it is shown as it is."""
    primaries, transfer = info.get("cicp", (None, None))
    if transfer in (_PQ, _HLG):
        return lambda values: _encoded(_rolled_off(_mixed(_hdr(values, transfer), primaries)))
    if info.get("icc_profile") or "srgb" in info:
        return None
    if transfer == _LINEAR:
        return lambda values: _encoded(_mixed(_unit(values), primaries))
    if primaries in _TO_SRGB_PRIMARIES:
        return lambda values: _encoded(_mixed(_srgb_light(_unit(values)), primaries))
    gamma = info.get("gamma", 0) if transfer is None else 0
    if gamma > 0 and abs(2.2 * gamma - 1) > 0.05:
        return lambda values: _encoded(_unit(values) ** (1 / gamma))
    return None


def printed_colours(profile: bytes) -> Callable[[Image.Image], Image.Image | None] | None:
    """From CMYK to sRGB through a profile, or None if that is unusable."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB").apply
    except ImageCms.PyCMSError:
        return None


def _unit(values: np.ndarray) -> np.ndarray:
    return values * np.float32(1 / np.iinfo(values.dtype).max)


def _srgb_light(signal: np.ndarray) -> np.ndarray:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _hdr(values: np.ndarray, transfer: int) -> np.ndarray:
    """Light by ITU-R BT.2100, with paper white at 1. HLG is shown on a display of 1,000 nits."""
    signal = np.linspace(0, 1, np.iinfo(values.dtype).max + 1)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
        return (light * 10_000 / _WHITE_NITS).astype(np.float32)[values]
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper).astype(np.float32)[values]
    luminance = scene @ np.array([0.2627, 0.6780, 0.0593], np.float32)
    return scene * (luminance**0.2 * (1000 / _WHITE_NITS))[..., None]


def _mixed(light: np.ndarray, primaries: int) -> np.ndarray:
    matrix = _TO_SRGB_PRIMARIES.get(primaries)
    return light if matrix is None else cv2.transform(light, np.array(matrix))


def _rolled_off(light: np.ndarray) -> np.ndarray:
    """By the brightest channel, so that highlights keep their hue."""
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    above = (peak - _KNEE) / (1 - _KNEE)
    return light * ((_KNEE + (1 - _KNEE) * above / (1 + above)) / peak)[..., None]


def _encoded(light: np.ndarray) -> np.ndarray:
    return _srgb_levels()[(light.clip(0, 1) * 65535 + 0.5).astype(np.uint16)]


@cache
def _srgb_levels() -> np.ndarray:
    """The nearest sRGB level for each of 65,536 amounts of light."""
    halfway = _srgb_light((np.arange(255) + 0.5) / 255)
    return np.searchsorted(halfway, np.linspace(0, 1, 65536)).astype(np.uint8)
