"""The subject's own colour at a cut-out's edge, where the photo has the background's too."""

import cv2
import numpy as np

_GRID_SIDE = 400
"""Colours are averaged on a grid of at most about this many points a side."""
_NOISE = 50
"""The least variance of a colour, in squared levels."""
_ALPHA_VARIANCE = 0.3
"""How far a pixel's true share of background may be from what its alpha says, squared."""
_OPAQUE_VARIANCE = 0.03
"""The same for an opaque pixel beside the edge, whose texture must not be taken for background."""
_POINTS_A_ROW = 1024


class EdgeColours:
    """The mean colours of the subject and of the background near each place of a photo.

    A pixel at the edge is a mix of the two. The background's share is swapped for the subject's
    colour, so the pixel keeps its own texture.
    """

    def __init__(self, pixels: np.ndarray, alpha: np.ndarray, own_alpha: np.ndarray | None) -> None:
        """`own_alpha` is the photo file's. Where that is not opaque, the photo tells nothing."""
        self._step = step = int(np.ceil(np.sqrt(alpha.size) / _GRID_SIDE))
        grid = np.s_[::step, ::step]
        colours = pixels[grid].astype(np.float32)
        moments = np.dstack([colours, _dot(colours, colours)])
        known = np.float32(1) if own_alpha is None else own_alpha[grid] == 255
        inside = alpha[grid] / np.float32(255)
        weights = [_purity(side) * known for side in (inside, 1 - inside)]
        self._means = [_spread(moments, each) for each in weights if each.any()]

    def unmixed(self, rgba: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """Return the subject's RGB for these pixels of a cut-out, at these places in the photo."""
        colours, alpha = rgba[:, :3], rgba[:, 3] / np.float32(255)
        if len(self._means) < 2:
            return colours
        # OpenCV takes the places as a picture, of fewer than 32,768 rows.
        shape = (-(-len(xs) // _POINTS_A_ROW), _POINTS_A_ROW)
        x, y = (np.resize((each / self._step).astype(np.float32), shape) for each in (xs, ys))
        (subject, first), (behind, second) = (_at(each, x, y, len(xs)) for each in self._means)
        away = behind - subject
        # The alpha and the colour each tell the share of background. The surer counts for more.
        doubt = (first + second + _NOISE) / np.where(alpha == 1, _OPAQUE_VARIANCE, _ALPHA_VARIANCE)
        share = (_dot(colours - subject, away) + doubt * (1 - alpha)) / (_dot(away, away) + doubt)
        share = share.clip(0, 1)[:, None]
        # What is left over is the background's texture, as far as the pixel is background.
        texture = (colours - subject - share * away) * np.minimum(1, 1.5 * (1 - share))
        return np.rint(subject + texture).clip(0, 255).astype(np.uint8)


def _purity(share: np.ndarray) -> np.ndarray:
    """Weigh the points well inside a side most. Others decide where a strand or gap has no more."""
    return cv2.erode(share, np.ones((3, 3), np.uint8)) ** 8 + 0.02 * share**8


def _spread(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean around each point, over as wide a window as holds some weight."""
    pyramid = [(values * weights[..., None], weights)]
    while pyramid[-1][1].size > 1:
        pyramid.append((cv2.pyrDown(pyramid[-1][0]), cv2.pyrDown(pyramid[-1][1])))
    mean = pyramid[-1][0] / (pyramid[-1][1][..., None] + np.float32(1e-30))
    for sums, weight in pyramid[-2:0:-1]:
        wider = cv2.resize(mean, weight.shape[::-1])
        mean = (sums + 0.01 * wider) / (weight[..., None] + 0.01)
    return cv2.resize(mean, weights.shape[::-1])


def _at(means: np.ndarray, x: np.ndarray, y: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Return the mean colour at each place, and its variance."""
    found = cv2.remap(means, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    found = found.reshape(-1, 4)[:count]
    return found[:, :3], np.maximum(found[:, 3] - _dot(found[:, :3], found[:, :3]), 0)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)
