"""Draws curved strokes with exact coverage: hairs, wires, twigs and leaves."""

import cv2
import numpy as np
from numba import njit


def curves(
    starts: np.ndarray, headings: np.ndarray, lengths: np.ndarray, turns: np.ndarray
) -> np.ndarray:
    """Return (N, K + 1, 2) points as x and y. `turns` (N, K) bends each step, in radians."""
    angles = headings[:, None] + np.cumsum(turns, axis=1)
    steps = np.stack([np.cos(angles), np.sin(angles)], axis=2)
    steps *= lengths[:, None, None] / turns.shape[1]
    return starts[:, None] + np.pad(np.cumsum(steps, axis=1), ((0, 0), (1, 0), (0, 0)))


def draw(
    layer: np.ndarray,
    points: np.ndarray,
    widths: np.ndarray | float,
    colours: np.ndarray,
    shading: float = 0,
) -> None:
    """Lay strokes over a premultiplied float32 RGBA layer, in place and in order.

    `widths` is in pixels at each point. A stroke under a pixel wide is partly transparent.
    `shading` darkens one side of each stroke and lightens the other.
    """
    count, length = points.shape[:2]
    _draw(
        layer,
        np.array(points, np.float32, order="C"),
        np.array(np.broadcast_to(widths, (count, length)), np.float32, order="C"),
        np.array(np.broadcast_to(colours, (count, 3)), np.float32, order="C").clip(0, 1),
        float(shading),
    )


def blurred(picture: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(picture, (0, 0), sigma)


@njit(cache=True, fastmath=True)
def _draw(
    layer: np.ndarray, points: np.ndarray, widths: np.ndarray, colours: np.ndarray, shading: float
) -> None:
    height, width = layer.shape[:2]
    cover, light = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
    touched = np.empty(height * width, np.int64)
    for stroke in range(len(points)):
        count = 0
        for step in range(points.shape[1] - 1):
            x0, y0 = points[stroke, step, 0], points[stroke, step, 1]
            dx, dy = points[stroke, step + 1, 0] - x0, points[stroke, step + 1, 1] - y0
            first, last = widths[stroke, step], widths[stroke, step + 1]
            reach, length = max(first, last) / 2 + 1, np.sqrt(dx * dx + dy * dy) + 1e-6
            top, bottom = int(y0 + min(dy, 0) - reach), int(y0 + max(dy, 0) + reach) + 1
            left, right = int(x0 + min(dx, 0) - reach), int(x0 + max(dx, 0) + reach) + 1
            for y in range(max(top, 0), min(bottom, height)):
                for x in range(max(left, 0), min(right, width)):
                    along = min(max(((x - x0) * dx + (y - y0) * dy) / length**2, 0), 1)
                    away = np.sqrt((x - x0 - along * dx) ** 2 + (y - y0 - along * dy) ** 2)
                    half = (first + along * (last - first)) / 2
                    share = min(away + half, 0.5) - max(away - half, -0.5)
                    if share > cover[y, x] + 1e-4:
                        if cover[y, x] == 0:
                            touched[count] = y * width + x
                            count += 1
                        side = ((x - x0) * dy - (y - y0) * dx) / (length * (half + 0.5))
                        cover[y, x], light[y, x] = share, 1 + shading * (side - side * side)
        # Once for the whole stroke, so that its joints are not covered twice.
        for place in touched[:count]:
            y, x = place // width, place % width
            for channel in range(4):
                value = min(max(colours[stroke, channel] * light[y, x], 0), 1) if channel < 3 else 1
                layer[y, x, channel] += cover[y, x] * (value - layer[y, x, channel])
            cover[y, x] = 0
