"""A prediction as the bytes that are kept, from which it is restored without the model."""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from saliency_core.inputs.photos import Padding, Photo
from saliency_core.models.base import Prediction
from saliency_core.models.compact import CompactMap

_VERSION = 1
_HEAD = struct.Struct("<BIIBBdd4I")
_GUIDED, _MATTE = 1, 2


class Restored(Prediction):
    """No model ran for it."""


class KeptPrediction(NamedTuple):
    compact: CompactMap
    confidence: float | None
    padding: Padding
    """What was taken off the photo before the model saw it."""

    def for_photo(self, photo: Photo) -> Restored:
        return Restored(self.compact.enlarged(photo.pixels), self.confidence, self.compact)


def to_bytes(prediction: Prediction, padding: Padding) -> bytes:
    """Empty for a prediction that has no compact form, or that is kept already."""
    if (compact := prediction.compact) is None or isinstance(prediction, Restored):
        return b""
    confidence = -1 if prediction.confidence is None else prediction.confidence
    flags = _GUIDED * compact.guided | _MATTE * compact.matte
    settings = compact.steps, flags, compact.sharpness, confidence
    head = _HEAD.pack(_VERSION, *compact.levels.shape, *settings, *padding)
    return with_checksum(head + compact.compressed)


def from_bytes(data: bytes) -> KeptPrediction | None:
    """None if they are missing or damaged. The model then runs again."""
    from imagecodecs import zstd_decode

    if not (data := checked(data)) or data[0] != _VERSION:
        return None
    _, height, width, steps, flags, sharpness, confidence, *padding = _HEAD.unpack_from(data)
    levels = np.frombuffer(zstd_decode(data[_HEAD.size :]), np.uint8).reshape(height, width)
    compact = CompactMap(levels, steps, bool(flags & _GUIDED), sharpness, bool(flags & _MATTE))
    return KeptPrediction(compact, None if confidence < 0 else confidence, Padding(*padding))


def with_checksum(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)


def checked(data: bytes) -> bytes:
    """What `with_checksum` was given, or nothing."""
    return data[:-4] if with_checksum(data[:-4]) == data else b""
