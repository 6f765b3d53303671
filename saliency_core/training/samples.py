"""Stored features, joined with the masks of the day. A view is read each time it is needed."""

import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from safetensors.numpy import load, save

from saliency_core.features.basic import Columns
from saliency_core.features.views import cut
from saliency_core.io.digests import digest_of
from saliency_core.io.failures import failing
from saliency_core.models.extraction import stored_columns
from saliency_core.regions.scaling import resize

_LEAST_CLOSE_SHARE = 0.05
"""With less of the subject than this, something else may well be a close-up's subject."""


class Features(Protocol):
    """Each photo's arrays, by its name: a feature store."""

    def keys(self, name: str) -> list[str]: ...

    def read(self, name: str, keys: Sequence[str]) -> Mapping[str, np.ndarray]: ...

    def digest(self, name: str) -> str: ...


@dataclass
class HeadInput:
    """What the token head trains on."""

    tokens: np.ndarray
    scales: np.ndarray
    guide: np.ndarray
    target: np.ndarray
    """How much of each pixel is salient, from 0 to 255."""
    known: np.ndarray | None = None
    """How much of each pixel is not ignored, likewise. None if nothing is."""


class HeadView(Protocol):
    """A picture that the token head can learn from."""

    def for_head(self) -> HeadInput: ...


class ViewLabels(NamedTuple):
    """What a mask says of a view. The last two are as in `HeadInput`, where there are tokens."""

    areas: np.ndarray
    """The pixels of each leaf that are not ignored, and 0 for a leaf that mostly is."""
    shares: np.ndarray
    """How much of each leaf is salient."""
    target: np.ndarray | None = None
    known: np.ndarray | None = None


@dataclass(frozen=True, slots=True)
class TrainingView:
    """A photo, or another view made from it."""

    features: Features
    photo: str
    """What decides its fold."""
    stored_as: str
    view: str
    labels: Callable[[], ViewLabels]
    digest: str
    """Changes with its features or its labels."""

    def arrays(self, *names: str) -> list[np.ndarray]:
        keys = [f"{self.view}/{name}" for name in names]
        found = self.features.read(self.stored_as, keys)
        return [found[key] for key in keys]

    @property
    def columns(self) -> Columns:
        arrays = self.features.read(self.stored_as, ["columns", f"{self.view}/rows"])
        return stored_columns(arrays, self.view)

    def for_head(self) -> HeadInput:
        tokens, scales, guide = self.arrays("tokens", "token_scales", "guide")
        _, _, target, known = self.labels()
        assert target is not None
        return HeadInput(tokens, scales, guide, target, known)


class Labeller:
    """Makes views, whose labels wait in a file without a name. Threads may share one."""

    def __init__(self, features: Features) -> None:
        self._features, self._lock = features, threading.Lock()
        with failing("write", "the temporary folder (TMPDIR)"):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def views(
        self, photo: str, stored_as: str, mask: np.ndarray, ignored: np.ndarray | None = None
    ) -> list[TrainingView]:
        features = self._features
        stored = features.keys(stored_as)
        keys = [key for key in stored if key.endswith(("/leaves", "/guide", "/box"))]
        views = []
        for view, labels in label_views(features.read(stored_as, keys), mask, ignored):
            record = save({name: x for name, x in labels._asdict().items() if x is not None})
            digest = digest_of(features.digest(stored_as).encode() + record)
            read = partial(self._read, *self._append(zlib.compress(record, 1)))
            views.append(TrainingView(features, photo, stored_as, view, read, digest))
        return views

    def _append(self, data: bytes) -> tuple[int, int]:
        with self._lock, failing("write", "the temporary folder (TMPDIR)"):
            start = self._file.tell()
            self._file.write(data)
            self._file.flush()
        return len(data), start

    def _read(self, size: int, start: int) -> ViewLabels:
        return ViewLabels(**load(zlib.decompress(os.pread(self._file.fileno(), size, start))))


def label_views(
    arrays: Mapping[str, np.ndarray], mask: np.ndarray, ignored: np.ndarray | None = None
) -> Iterator[tuple[str, ViewLabels]]:
    """The photo itself, then its other views where the mask leaves no doubt about them."""
    yield _labelled(arrays, "photo", mask, ignored)
    nothing = np.zeros((1, 1), bool)
    maybe = mask if ignored is None else mask | ignored
    if "corner/box" in arrays and not cut(maybe, tuple(arrays["corner/box"])).any():
        yield _labelled(arrays, "corner", nothing)
    if "close/box" in arrays:
        box = tuple(arrays["close/box"])
        part = cut(mask, box)
        if part.mean() >= _LEAST_CLOSE_SHARE:
            yield _labelled(arrays, "close", part, None if ignored is None else cut(ignored, box))
    if "blank/leaves" in arrays:
        yield _labelled(arrays, "blank", nothing)


def _labelled(
    arrays: Mapping[str, np.ndarray], view: str, mask: np.ndarray, ignored: np.ndarray | None = None
) -> tuple[str, ViewLabels]:
    leaves = arrays[f"{view}/leaves"]
    areas, salient = np.bincount(leaves.ravel()), _area_in_leaves(mask, leaves)
    if ignored is not None:
        known = _area_in_leaves(~ignored, leaves)
        areas = np.where(2 * known >= areas, known, 0)
    shares = np.divide(salient, areas, out=np.zeros_like(salient), where=areas > 0)
    if (guide := arrays.get(f"{view}/guide")) is None:
        return view, ViewLabels(areas, shares)
    return view, ViewLabels(areas, shares, *head_targets(mask, ignored, guide))


def head_targets(
    mask: np.ndarray, ignored: np.ndarray | None, guide: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the `target` and `known` of a `HeadInput`."""
    return _coverage(mask, guide), None if ignored is None else _coverage(~ignored, guide)


def _coverage(region: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """How much of each of the picture's pixels the region covers, from 0 to 255."""
    covered = resize(region.astype(np.uint8) * 255, *picture.shape[:2])
    return np.ascontiguousarray(covered)  # safetensors takes no notice of strides


def _area_in_leaves(region: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    return np.bincount(leaves.ravel(), _coverage(region, leaves).ravel()) / 255
