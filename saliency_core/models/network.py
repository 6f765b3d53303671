"""What imported models and users' modules have in common: one network, from pixels to a map."""

import numpy as np
from PIL import Image

from saliency_core.errors import PictureError
from saliency_core.models.base import Model, Prediction, Prepared
from saliency_core.models.compact import CompactMap
from saliency_core.regions.scaling import shrink

_MOST_PIXELS = 1 << 20
_OVERSHOOT = 0.02
"""Float16, or a cubic resize inside the network, may leave 0-1 by this much."""


class NetworkModel(Model[None, np.ndarray, np.ndarray]):
    """The device gets uint8 pixels of the network's size, and gives back a uint8 map."""

    uses_backbone = True
    size: tuple[int, int] | None
    """The width and height that the network takes. Without one, it takes the photo's shape."""

    def prepare(
        self, pixels: np.ndarray, companion: bytes | None = None
    ) -> Prepared[None, np.ndarray]:
        return Prepared(
            None, _resized(pixels, self.size) if self.size else shrink(pixels, _MOST_PIXELS)
        )

    def finish(self, pixels: np.ndarray, for_finish: None, deep: np.ndarray) -> Prediction:
        height, width = np.minimum(deep.shape, pixels.shape[:2]).tolist()
        compact = CompactMap(_resized(deep, (width, height)), 255, guided=False, sharpness=1)
        return Prediction(compact.enlarged(pixels), None, compact)


def as_levels(found: np.ndarray) -> np.ndarray:
    """One photo's output as a uint8 map. Raises PictureError unless it is a map in 0-1."""
    if not np.isfinite(found).all():
        raise PictureError("Not a number: the model gave NaN or infinity.")
    if not is_in_range(found):
        raise PictureError(
            f"No map: its values run from {found.min():.3g} to {found.max():.3g}, not 0 to 1."
        )
    return np.rint(found.clip(0, 1) * np.float32(255)).astype(np.uint8)


def is_in_range(found: np.ndarray) -> bool:
    return bool(found.min() >= -_OVERSHOOT and found.max() <= 1 + _OVERSHOOT)


def as_maps(output: np.ndarray, count: int) -> np.ndarray | None:
    """An output as count x height x width, or None if it is not one map for each photo."""
    if output.ndim == 4 and 1 in (output.shape[1], output.shape[3]):
        output = output[:, 0] if output.shape[1] == 1 else output[..., 0]
    output = output[None] if output.ndim == 2 and count == 1 and len(output) > 1 else output
    return output if output.ndim == 3 and len(output) == count else None


def trial_photo() -> np.ndarray:
    """A real photo with a clear subject."""
    from skimage import data

    return data.astronaut()


def _resized(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bilinear with antialiasing, as torchvision resizes for training."""
    if picture.shape[1::-1] == size:
        return picture
    return np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR))
