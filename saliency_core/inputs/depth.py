"""From samples of more than 8 bits to 8."""

import numpy as np

from saliency_core.inputs.strips import LazyRows, whole

_SAMPLED_SIDE = 512
_NARROW = 32
"""Values that span less than one in so many of their range would look flat."""


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scale 16-bit integers, or floats in 0-1 or 0-255, to uint8."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind in "fb":
        values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
        values *= 255 if values.max() < 2 else 255 / max(values.max(), 255)
    else:
        full = 65535 if values.max() <= 65535 else np.iinfo(values.dtype).max
        values = values.astype(np.float32)
        values *= 255 / full
    return np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)


def stretched(values: np.ndarray) -> np.ndarray:
    """A photo's samples as uint8, over the range that they use.

    Cameras and scanners put 10, 12 or 14 bits into 16, and floats have no agreed range.
    """
    black, white = _float_range(values) if values.dtype.kind == "f" else _integer_range(values)

    def scaled(rows: slice) -> np.ndarray:
        part = np.nan_to_num(values[rows].astype(np.float32), nan=black, posinf=black, neginf=black)
        part = (part.clip(black, white) - black) * (255 / (white - black))
        return np.rint(part).astype(np.uint8)

    return whole(LazyRows(values.shape, scaled))


def _integer_range(values: np.ndarray) -> tuple[float, float]:
    low, high = int(values.min()), int(values.max())
    bits = max(8, high.bit_length())
    white = 2 ** (16 if bits == 15 else bits) - 1
    # Signed values, and a narrow band such as a thermal camera's, do not start at zero.
    return (low, high) if low < high and (low < 0 or high - low < white / _NARROW) else (0, white)


def _float_range(values: np.ndarray) -> tuple[float, float]:
    sample = values[:: 1 + len(values) // _SAMPLED_SIDE, :: 1 + values.shape[1] // _SAMPLED_SIDE]
    sample = sample[np.abs(sample) < 1e30].astype(float)  # The rest stands for "no data".
    if not sample.size:
        return 0, 1
    low, usual, high = np.percentile(sample, (0.1, 99, 100)).tolist()
    if low >= -0.1 * usual:
        if usual < 2 and high >= 1 / 4:  # Highlights may pass 1.
            return 0, 1
        if 255 / 4 <= high <= 255:
            return 0, 255
        if high - low > high / _NARROW:
            return 0, high
    return (low, high) if high - low > 1e-30 else (0, max(high, 1))
